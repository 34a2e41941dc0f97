"""Scripts for fixed players, and games whose results are known."""

import numpy as np
from gymnasium import spaces

from experiments import box, discrete, experiment
from toy_envs import Toy, classes_of, drawn, space_of

CALLS = []


def always(observation, action_mask, action=0):
    CALLS.append((observation, action_mask))
    return action


def first_legal(observation, action_mask):
    CALLS.append((observation, action_mask))
    return action_mask.argmax()


def legal(observation, action_mask, spec):
    """Any action of an `Echo`, in the form of its space."""
    rng, (classes, shape) = np.random.default_rng(np.random.randint(1000)), classes_of(spec)
    if not classes:
        return drawn(spec, rng)
    mask = np.ones(sum(classes)) if action_mask is None else action_mask.ravel()
    chosen = [rng.choice(np.flatnonzero(part)) for part in np.split(mask, np.cumsum(classes)[:-1])]
    if spec["kind"].endswith("one_hot"):
        hot = [np.eye(n)[index] for n, index in zip(classes, chosen, strict=True)]
        return np.concatenate(hot).reshape(shape)
    return np.reshape(chosen, shape) + spec.get("start", 0)


class Counting:
    """Plays `start`, and one more at each later step of its episode."""

    def __init__(self, start=0):
        self.next = start

    def __call__(self, observation, action_mask):
        self.next += 1
        return self.next - 1


class Higher(Toy):
    """Each agent names a number below 3, for `length` steps. It is paid its lead over the rest.

    With `shared`, all are paid 1 if they agree. An agent sees its place, from 1.
    """

    def __init__(self, names=("left", "right"), length=1, shared=False, **options):
        super().__init__(names, length, **options)
        self.shared = shared

    def observation_space(self, agent):
        return space_of(box(1))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.array([1 + self.possible_agents.index(agent)], np.float32)

    def step(self, actions):
        self.named = actions
        return super().step(actions)

    def reward(self, agent, action):
        others = [each for name, each in self.named.items() if name != agent]
        if self.shared:
            return float(set(others) == {action})
        return action - np.mean(others) if others else 0


class Delayed(Toy):
    """Shows `offset` and a cue of 0 or 1. It pays 1 for naming the cue of the step before."""

    def __init__(self, agents=2, offset=1000.0, name="agent"):
        super().__init__([f"{name}_{i}" for i in range(agents)], length=3)
        self.offset, self.cues = offset, {}

    def reset(self, seed=None, options=None):
        self.cues = {}
        return super().reset(seed, options)

    def observation_space(self, agent):
        return space_of(box(1))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        self.cues.setdefault(agent, []).append(int(self.rng.integers(2)))
        return np.array([self.offset + self.cues[agent][-1]], np.float32)

    def reward(self, agent, action):
        return float(self.t > 0 and action == self.cues[agent][-2])


def game(target, actions, *, agents=2, args=None, **sections):
    config = experiment(
        target, {"observation": box(1), "action": actions}, agents=agents, args=args, **sections
    )
    config["env"]["target"] = f"players.{target}"
    return config


def higher(*, args=None, **sections):
    agents = len((args or {}).get("names", "ab"))
    return game("Higher", discrete(3), agents=agents, args=args, **sections)


def higher_in_groups(**sections):
    """The same game, with `left` in the group `reds` and `right` in `blues`."""
    config = higher(**sections)
    config["env"]["groups"] = {"reds": "left", "blues": "right"}
    specs = dict.fromkeys(("reds", "blues"), config["specs"]["team"])
    return config | {"agents": dict.fromkeys(specs, 1), "specs": specs}


def delayed(agents=2, **sections):
    return game("Delayed", discrete(2), agents=agents, args={"agents": agents}, **sections)


def script(name="always", **args):
    return {"type": "scripted", "target": f"players.{name}", "args": args}
