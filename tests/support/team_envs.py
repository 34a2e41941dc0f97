"""Games with teams and sides, and one in which only a stochastic policy does well."""

from random import Random
from typing import ClassVar

import numpy as np
from gymnasium import Env, spaces
from pettingzoo import ParallelEnv


class Skirmish(ParallelEnv):
    """Sides of several sizes earn points, and agents die. The living share a side's reward."""

    metadata: ClassVar = {"name": "skirmish"}

    def __init__(self, sides, dying=0.3, length=4):
        self.sides, self.dying, self.length = sides, dying, length
        self.possible_agents = [agent for agents in sides.values() for agent in agents]
        self.side_of = {agent: side for side, agents in sides.items() for agent in agents}

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else Random(seed)
        self.agents, self.t, self.fallen = [*self.possible_agents], 0, dict.fromkeys(self.sides, 0)
        return {a: np.zeros(1, np.float32) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        """The actions change nothing, so a plain loop needs no policy to play the same episodes."""
        self.t, here = self.t + 1, self.agents
        points = {side: self.rng.choice([-1, 0, 0, 1, 2]) for side in self.sides}
        verdict = {side: self.rng.choice([-1, 0]) for side in self.sides}
        verdict[self.rng.choice([*self.sides])] = self.rng.choice([0, self.t == self.length])
        ends = {a: self.t == self.length or self.rng.random() < self.dying for a in here}
        for agent in here:
            self.fallen[self.side_of[agent]] += ends[agent] and self.t < self.length
        self.agents = [agent for agent in here if not ends[agent]]
        infos = {
            agent: {
                "fallen": self.fallen[self.side_of[agent]],
                "result": verdict[self.side_of[agent]],
                "number": self.possible_agents.index(agent),
            }
            for agent in here
        }
        seen = {agent: np.full(1, self.t, np.float32) for agent in here}
        rewards = {agent: points[self.side_of[agent]] for agent in here}
        return seen, rewards, ends, dict.fromkeys(here, False), infos

    def by_hand(self, seed):
        """Plays one episode. Returns each side's return and last info, and each agent's return."""
        self.reset(seed)
        totals, last = dict.fromkeys(self.sides, 0), {}
        returns = dict.fromkeys(self.possible_agents, 0)
        while self.agents:
            _, rewards, _, _, infos = self.step({})
            for side, reward in {self.side_of[a]: r for a, r in rewards.items()}.items():
                totals[side] += reward
            for agent, reward in rewards.items():
                returns[agent] += reward
                last[self.side_of[agent]] = infos[agent]
        return totals, last, returns


class Race(Skirmish):
    """One step, in which each agent gets its prize. With `doubles`, a pair needs more ones."""

    def __init__(self, prizes, doubles=False):
        super().__init__({agent: [agent] for agent in prizes}, length=1)
        self.prizes, self.doubles = prizes, doubles

    def step(self, actions):
        seen, _, ends, cuts, _ = super().step(actions)
        lead = np.sign(sum(self.prizes[a] * actions[a] for a in actions)) if self.doubles else 1
        return seen, {a: lead * prize for a, prize in self.prizes.items()}, ends, cuts, {}


class Corridor(Env):
    """Three cells that look alike, of which the second swaps left and right. Each step costs 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    made = 0

    def __init__(self):
        Corridor.made += 1

    def reset(self, seed=None, options=None):
        self.cell = self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t, goes_right = self.t + 1, (action == 1) ^ (self.cell == 1)
        self.cell = max(0, self.cell + 2 * int(goes_right) - 1)
        return np.ones(1, np.float32), -1.0, self.cell == 3, self.t == 60, {}
