"""Learners, wrappers and envs as users write them."""

from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec

from toy_envs import Clock, Toy


class Doubled(BaseParallelWrapper):
    """Multiplies the rewards and then adds to them."""

    def __init__(self, env, factor=2, bonus=0):
        super().__init__(env)
        self.factor, self.bonus = factor, bonus

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {a: r * self.factor + self.bonus for a, r in rewards.items()}, *rest


@dataclass
class Forwarding:
    """A wrapper for any library, which changes nothing."""

    env: object

    def __getattr__(self, name):
        return getattr(self.env, name)


def first_two(env):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[:2], space)


def forgetful(env):
    Doubled(env)


class Reporting(Clock):
    """At step `t`, agent `i` has `level: 10 * i + (2, 7, 3, 1)[t]`. Odd episodes end in `won`."""

    def __init__(self, odd=None, **options):
        super().__init__(**options)
        self.odd = odd

    def step(self, actions):
        *results, infos = super().step(actions)
        for agent, info in infos.items():
            info["level"] = 10 * self.possible_agents.index(agent) + (2, 7, 3, 1)[self.t - 1]
            info |= {"won": True} if not self.agents and self.episode % 2 else {}
            info |= {"odd": eval(self.odd)} if self.odd else {}
        return *results, infos | {"clock": self.t}


def reporting_in_turns(**options):
    return parallel_to_aec(Reporting(**options))


class Whisper(Toy):
    """Each agent sees a bit and its place, and is paid for naming the bit of its partner.

    Agents 0 and 1 stand together, and far from them 2 and 3. An episode has one step.
    """

    def __init__(self, agents=2):
        super().__init__([f"agent_{i}" for i in range(agents)], 1)

    def observation_space(self, agent):
        return spaces.Dict(bit=spaces.Discrete(2), place=spaces.Box(0, 9, (1,), np.float32))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.bits = self.rng.integers(2, size=len(self.possible_agents))
        return super().reset()

    def observe(self, agent):
        place = self.possible_agents.index(agent)
        return {"bit": self.bits[place], "place": np.float32([3 * (place // 2)])}

    def reward(self, agent, action):
        return float(action == self.bits[self.possible_agents.index(agent) ^ 1])


class RecallSign(Toy):
    """Shows -1 or 1, and then nothing. The last of 3 actions is paid for having that sign."""

    def __init__(self):
        super().__init__(["agent_0"], 3)

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,), np.float32)

    def observe(self, agent):
        if self.t == 0:
            self.cue = self.rng.choice([-1, 1])
        return np.float32([self.cue * (self.t == 0), self.t == 2])

    def reward(self, agent, action):
        return float(self.cue * action[0]) * (self.t == 2)
