"""Small envs, each with a habit that real envs have."""

import itertools
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar
from urllib.parse import quote

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from toy_envs import Clock


class Counter(gymnasium.Env):
    """Shows its step and a random number, pays 1, and is truncated after `length` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=3):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def look(self):
        return np.float32([self.t, self.np_random.random()])

    def step(self, action):
        self.t += 1
        return self.look(), 1.0, False, self.t >= self.length, {}


class ResetsItself(Counter):
    def __init__(self, how="by reset"):
        super().__init__()
        self.how = how

    def step(self, action):
        seen, *results, info = super().step(action)
        if self.t == self.length:
            info = {"final_observation": seen} if self.how == "with info" else {}
            self.t = 0
            seen = self.look() if self.how == "inline" else self.reset()[0]
        return seen, *results, info


class DrawsEntropy(Counter):
    def __init__(self, source="own"):
        super().__init__()
        self.source = source

    def reset(self, seed=None, options=None):
        if self.source == "global":
            np.random.seed(seed)
        self.world = SimpleNamespace(
            rng=np.random.default_rng(seed if self.source == "nested" else 0)
        )
        self.rng = np.random.default_rng({"always": None, "own": seed}.get(self.source, 0))
        return super().reset()

    def look(self):
        draw = {"global": np.random, "nested": self.world.rng}.get(self.source, self.rng).random
        return np.float32([self.t, draw() if self.t else 0])


class MaskedByMethod(Counter):
    def action_masks(self):
        return [action == self.t % 3 for action in range(3)]

    def step(self, action):
        assert action == self.t % 3
        return super().step(action)


class MaskedInParts(Counter):
    def __init__(self, sizes=(2, 3), place="info"):
        super().__init__()
        self.action_space, self.place = spaces.MultiDiscrete(sizes), place
        self.mask = tuple(np.eye(n, dtype=np.int8)[-1] for n in sizes)
        if place == "observation":
            parts = spaces.Tuple(map(spaces.MultiBinary, sizes))
            self.observation_space = spaces.Dict(
                observation=Counter.observation_space, action_mask=parts
            )

    def shown(self, seen):
        if self.place == "info":
            return seen, {"action_mask": self.mask}
        return {"observation": seen, "action_mask": self.mask}, {}

    def reset(self, seed=None, options=None):
        return self.shown(super().reset(seed)[0])

    def step(self, action):
        assert (action == self.action_space.nvec - 1).all()
        seen, *results, _ = super().step(action)
        seen, info = self.shown(seen)
        return seen, *results, info


class LateSpaces(gymnasium.Env):
    def reset(self, seed=None, options=None):
        self.observation_space, self.action_space = spaces.Box(0, 1, (2,), bool), spaces.Discrete(2)
        return np.array([True, False]), {}

    def step(self, action):
        return np.array([False, True]), 1.0, True, False, {}


class TooSmall(Counter):
    """Counts from `first` to 3 more than that, in a space of 0 to 2."""

    def __init__(self, first=0, is_multi=False):
        super().__init__()
        self.first, self.is_multi = first, is_multi
        self.observation_space = spaces.MultiDiscrete([3, 3]) if is_multi else spaces.Discrete(3)

    def look(self):
        return (self.first + self.t, 0) if self.is_multi else self.first + self.t


class Hangs(Counter):
    """Makes the file `hung` in its step `at`, sleeps for ever, and catches what it can."""

    def __init__(self, at, length=3):
        super().__init__(length)
        self.left = at

    def step(self, action):
        self.left -= 1
        while not self.left:
            Path("hung").touch()
            with suppress(Exception):
                time.sleep(3600)
        return super().step(action)


class Centred(gymnasium.ObservationWrapper):
    """Subtracts a running mean, which it keeps under the names `mean_name` and `n`."""

    def __init__(self, mean_name="running_mean"):
        super().__init__(Counter())
        self.name, self.n = mean_name, 0
        setattr(self, mean_name, np.zeros(2, np.float32))

    def observation(self, observation):
        self.n += 1
        mean = getattr(self, self.name)
        mean += (observation - mean) / self.n
        return observation - mean


def normalised():
    return gymnasium.wrappers.NormalizeObservation(Counter())


class Habitual(Clock):
    """A Clock of five steps in which something befalls `agent_1` at step 2."""

    def __init__(self, habit):
        super().__init__(ending="truncated")
        self.habit = habit

    def step(self, actions):
        if self.habit == "wants its action":
            actions = {agent: actions[agent] for agent in self.agents}
        listed, self.agents = self.agents, list(actions)
        seen, rewards, ends, cuts, infos = super().step(actions)
        match self.habit, self.t:
            case "respawns" | "wants its action" | "lingers", t if t < 5:
                self.agents = listed
                ends["agent_1"] = t == 2 or (t > 2 and self.habit == "lingers")
            case "is cut unseen", 2:
                cuts["agent_1"], self.agents = True, ["agent_0"]
                del seen["agent_1"]
            case "ends for all", t:
                self.agents, ends, cuts = listed, {"__all__": False}, {"__all__": t == 3}
            case "pays a stranger", _:
                rewards["team"] = 1.0
            case "resets itself", 2:
                ends["agent_1"], self.agents = True, ["agent_0"]
            case "resets itself", 5:
                infos["agent_0"] = {"terminal_observation": seen["agent_0"]}
                seen, _ = self.reset()
        return seen, rewards, ends, cuts, infos


class Sacrifice(Clock):
    """Four steps. `agent_1` earns 0.1 at each, or dies at once by action 0 and earns 1 last."""

    def __init__(self, forced=False):
        super().__init__(length=4)
        self.forced = forced

    def observe(self, agent):
        return np.float32([0, self.t / 4, agent == "agent_1"])

    def step(self, actions):
        if not self.t:
            self.dies = {"agent_1": 1} if self.forced or actions["agent_1"] == 0 else {}
        seen, rewards, *rest = super().step(actions)
        prize = {"agent_1": 1.0} if self.dies and self.t == 4 else {}
        return seen, rewards | prize, *rest

    def reward(self, agent, action):
        return 0.1 * (agent == "agent_1")


class Quiz(AECEnv):
    """Each of two players names its own cue, and is paid 1 for that only after a second move.

    The second move changes nothing, and its observation says whether the first was right.
    """

    metadata: ClassVar = {"name": "quiz"}
    possible_agents: ClassVar = ["player_0", "player_1"]

    def __init__(self, waiting="own", pays="both"):
        self.waiting, self.pays, self.rng = waiting, pays, np.random.default_rng(0)
        self.array = np.zeros(4, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (4,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        if agent != self.agent_selection:
            if self.waiting == "raises":
                raise RuntimeError("not your turn")
            if self.waiting == "none":
                return None
            agent = self.agent_selection if self.waiting == "the mover's" else agent
        self.array[:] = np.eye(4)[self.states[agent]]
        return self.array

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "player_0", 0
        self.states = {agent: int(self.rng.integers(2)) for agent in self.agents}
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        reward = float(self.states[mover] == 3)
        self.states[mover] = 2 + (action == self.states[mover])
        if self.pays != "stale":
            self._clear_rewards()
        self.rewards[mover] = reward * (self.pays != "last")
        self._cumulative_rewards[mover] = reward * (self.pays != "rewards")
        self.moves += 1
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)
        self.agent_selection = self.possible_agents[self.moves % 2]
        return None


class Repeats(Counter):
    """Raises, and repeats its `token`, while the file `broken` is there."""

    def __init__(self, token):
        super().__init__()
        self.token = token

    def step(self, action):
        if Path("broken").exists():
            raise ConnectionError(
                f"no login with {self.token!r} at ?key={quote(self.token, safe='')}"
            )
        return super().step(action)


class FailsInEvaluation(Counter):
    """Ends as the file `failure` says, in any env that is made once another has been stepped."""

    has_stepped = False

    def __init__(self):
        super().__init__()
        self.is_late = FailsInEvaluation.has_stepped

    def step(self, action):
        FailsInEvaluation.has_stepped = True
        if self.is_late and Path("failure").exists():
            match Path("failure").read_text():
                case "dies":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "hangs":
                    Path("hung").touch()
                    time.sleep(3600)
            raise ZeroDivisionError("the env's own bug")
        return super().step(action)


class Forwarding:
    """A wrapper of no library's, which passes on whatever it lacks or only the API."""

    def __init__(self, inner, forwards):
        self._env, self.forwards = globals()[inner](), forwards

    def __getattr__(self, name):
        api = ("reset", "step", "close", "observation_space", "action_space")
        if self.forwards or name in api:
            return getattr(self._env, name)
        raise AttributeError(name)


def steered_by_numbers():
    space = spaces.Box(-1, 1, (1,))
    return gymnasium.wrappers.TransformAction(env := MaskedByMethod(), lambda _: env.t % 3, space)


class SmallSeeds(Counter):
    def reset(self, seed=None, options=None):
        return super().reset(None if seed is None else int(np.int32(seed)))


class IgnoresSeed(gymnasium.Env):
    """An episode of one step, which pays the number that was shown. `source` gives the numbers."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(3)

    def __init__(self, source, seed=0):
        if source == "global":
            np.random.seed(seed)
        self.rng = random.Random(seed) if source == "python" else np.random.default_rng(seed)
        levels = itertools.cycle([0, 0.25, 0.5, 0.75])
        self.draw = {"global": np.random.random, "constant": lambda: 0.5}.get(source)
        self.draw = self.draw or (levels.__next__ if "levels" in source else self.rng.random)
        self.is_hidden = source.startswith("hidden")

    def reset(self, seed=None, options=None):
        self.number = self.draw()
        return np.full(2, 0 if self.is_hidden else self.number, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.number, True, False, {}
