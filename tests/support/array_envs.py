"""Envs for `env.library: arrays`."""

import numpy as np

from toy_envs import Echo


def _flat(key, value):
    if not isinstance(value, dict):
        return {key: value}
    return {k: v for name, item in value.items() for k, v in _flat(f"{key}.{name}", item).items()}


class Echoes:
    """Steps one `Echo` for each env, and keeps writing into the same arrays."""

    def __init__(self, num_envs, groups, **options):
        self.envs, self.groups = [Echo(groups, **options) for _ in range(num_envs)], groups
        self.arrays = {}

    def reset(self, chosen, seeds):
        for env in np.flatnonzero(chosen):
            self._show(env, self.envs[env].reset(seed=seeds and seeds[env])[0])
        return self.arrays

    def step(self, actions):
        found = {
            f"{group}.{name}": np.zeros(actions[group].shape[:2], dtype)
            for group in self.groups
            for name, dtype in (("reward", float), ("terminated", bool), ("truncated", bool))
        }
        for env, echo in enumerate(self.envs):
            sent = {
                agent: actions[group][env, place].astype(echo.action_space(agent).dtype)
                for agent, (group, place) in self._places(echo.agents).items()
            }
            observations, *results, _ = echo.step(sent)
            self._show(env, observations)
            for name, given in zip(("reward", "terminated", "truncated"), results, strict=True):
                for agent, (group, place) in self._places(given).items():
                    found[f"{group}.{name}"][env, place] = given[agent]
        return self.arrays | found | {"info.t": [echo.t for echo in self.envs]}

    def _places(self, agents):
        return {a: (a.rpartition("_")[0], int(a.rpartition("_")[2])) for a in agents}

    def _show(self, env, observations):
        for agent, (group, place) in self._places(observations).items():
            own, seen = self.groups[group], observations[agent]
            seen = seen if "action_mask" in own else {"observation": seen}
            for key, value in _flat(group, seen).items():
                self._write(key, (len(self.envs), own["agents"]), (env, place), value)
        if self.envs[env].state_spec:
            for key, value in _flat("state", self.envs[env].state()).items():
                self._write(key, (len(self.envs),), env, value)

    def _write(self, key, lead, index, value):
        self.arrays.setdefault(key, np.zeros((*lead, *value.shape), value.dtype))[index] = value


class Counters:
    """Two agents see the step's number. Env `i` is cut at step `i + 2`, and agent 1 dies at step 1.

    `spoil` is a Python expression that replaces some of what the second step returns.
    """

    def __init__(self, num_envs, spoil="{}"):
        self.steps, self.spoil, self.calls = np.zeros(num_envs, np.float32), spoil, 0

    def reset(self, chosen, seeds):
        self.steps[chosen] = 0
        return {"team.observation": np.tile(self.steps[:, None, None], (1, 2, 1))}

    def step(self, actions):
        self.steps, self.calls = self.steps + 1, self.calls + 1
        actions["team"][:] = 99
        found = self.reset(np.zeros(len(self.steps), bool), None) | {
            "team.reward": np.ones((len(self.steps), 2)),
            "team.terminated": (self.steps == 1)[:, None] & [False, True],
            "truncated": self.steps == 2 + np.arange(len(self.steps)),
        }
        changes = eval(self.spoil) if self.calls == 2 else {}
        return {key: value for key, value in (found | changes).items() if value is not None}

    def render(self):
        return np.full((4, 4, 3), 50 * self.steps[0], np.uint8)


class GymLike(Counters):
    def reset(self, seed=None):
        return {}


class Walks:
    """Env `i` lasts `shortest + spread * i` steps, and pays 1 for each. All share a generator.

    A reset `restarts` the listed parts of the state in every env, whichever envs are chosen.
    """

    def __init__(self, num_envs, restarts=(), shows="state", shortest=2, spread=1):
        self.clock, self.place = np.zeros((2, num_envs), np.float32)
        self.lengths = shortest + spread * np.arange(num_envs)
        self.restarts, self.shows = restarts, shows

    def reset(self, chosen, seeds):
        self.rng = np.random.default_rng(seeds) if seeds else self.rng
        self.clock[chosen | ("clock" in self.restarts)] = 0
        moved = chosen | ("place" in self.restarts)
        self.place[moved] = self.rng.random(len(moved))[moved]
        shown = self.observe()
        if self.shows == "filler":
            shown["team.observation"][~chosen] = 0
        return shown

    def observe(self):
        rows = np.stack([self.clock, self.place], -1)[:, None] * (self.shows != "nothing")
        if self.shows == "noise":
            rows += self.rng.random(rows.shape, np.float32)
        return {"team.observation": rows}

    def step(self, actions):
        self.clock += 1
        self.place += actions["team"][:, 0] * self.rng.random(len(self.place))
        rewards = np.ones((len(self.clock), 1))
        return self.observe() | {"team.reward": rewards, "terminated": self.clock >= self.lengths}
