"""Envs whose rules are drawn from a seed, and PettingZoo's own plain loops that play them."""

from collections import defaultdict
from random import Random
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Rules:
    """Agents die, join late, return and are paid while away. All of it follows from the actions."""

    metadata: ClassVar = {"name": "random"}

    def __init__(self, rules):
        pick = Random(rules).choice
        self.possible_agents = [
            f"{group}_{i}"
            for group in ("red", "blue")[: pick([1, 2])]
            for i in range(pick([1, 2, 3]))
        ]
        self.length, self.is_cut = pick([1, 2, 3, 6, 9]), pick([False, True])
        self.dying, self.joining, self.late_pay = (pick([0, 0.2, 0.5]) for _ in range(3))
        self.habit = pick(self.habits)
        self.arrays = defaultdict(lambda: np.zeros(3, np.float32)) if pick([0, 1]) else None
        self.rng = Random(0)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def begin(self, seed):
        self.rng = self.rng if seed is None else Random(seed)
        self.t, self.noise = 0, self.rng.random()
        away = [a for a in self.possible_agents[1:] if self.rng.random() < self.joining]
        self.living = [agent for agent in self.possible_agents if agent not in away]

    def view(self, agent, array_of):
        values = np.float32([self.t, self.noise, self.possible_agents.index(agent)])
        if self.arrays is None:
            return values
        self.arrays[array_of][:] = values
        return self.arrays[array_of]

    def advance(self, actions, may_join):
        """Returns the rewards, and who is terminated and truncated."""
        rng, played = self.rng, self.living
        self.t, self.noise = self.t + 1, rng.random() + sum(actions)
        rewards = {
            agent: rng.randint(-4, 4) / 4 + sum(actions)
            for agent in self.possible_agents
            if agent in played or rng.random() < self.late_pay
        }
        is_last = self.t == self.length
        ends = {a: rng.random() < self.dying or (is_last and not self.is_cut) for a in played}
        cuts = {a: not ends[a] and (is_last or rng.random() < self.dying / 4) for a in played}
        self.living = [a for a in played if not (ends[a] or cuts[a])]
        if self.living:
            self.living += [a for a in may_join if a not in played and rng.random() < self.joining]
        return rewards, ends, cuts


class Parallel(Rules, ParallelEnv):
    habits = (None, None, "__all__", "lingers")

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.dead = list(self.living), []
        return {a: self.view(a, a) for a in self.agents}, {}

    def step(self, actions):
        assert set(actions) == set(self.living)
        may_join = [agent for agent in self.possible_agents if agent not in self.dead]
        rewards, ends, cuts = self.advance(actions.values(), may_join)
        seen = {a: self.view(a, a) for a in [*actions, *self.living]}
        self.agents = list(self.living)
        if self.habit == "lingers":
            ends |= dict.fromkeys(self.dead, True)
            self.dead += [agent for agent in actions if agent not in self.living]
            self.agents += self.dead
        elif self.habit == "__all__" and self.t == self.length:
            self.agents = list(actions)
            ends, cuts = {"__all__": not self.is_cut}, {"__all__": self.is_cut}
        return seen, rewards, ends, cuts, {}

    def by_hand(self, seed, actions):
        """Yields each episode's returns and lengths, and what each agent saw when it acted."""
        while True:
            seen, _ = self.reset(seed)
            seed, returns, lengths, views = None, defaultdict(float), defaultdict(int), []
            while self.living:
                if (taken := next(actions, None)) is None:
                    return
                views.append({agent: seen[agent].tolist() for agent in self.living})
                for agent in self.living:
                    lengths[agent] += 1
                seen, rewards, *_ = self.step({agent: taken[agent] for agent in self.living})
                for agent, reward in rewards.items():
                    returns[agent] += reward
            yield returns, lengths, views


class InTurns(Rules, AECEnv):
    habits = (None, "only in last", "only on turn", "dead steps wait")

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.agent_selection = [], self.rng.choice(self.living)
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.seat()

    def seat(self):
        for agent in (agent for agent in self.living if agent not in self.agents):
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def observe(self, agent):
        assert self.habit != "only on turn" or agent == self.agent_selection
        return self.view(agent, "all")

    def step(self, action):
        mover = self.agent_selection
        self._clear_rewards()
        if action is None:
            self.agents.remove(mover)
            for each in (
                self.rewards,
                self._cumulative_rewards,
                self.terminations,
                self.truncations,
            ):
                del each[mover]
        else:
            may_join = [agent for agent in self.possible_agents if agent not in self.agents]
            rewards, ends, cuts = self.advance([action], may_join)
            self.terminations |= ends
            self.truncations |= cuts
            self.seat()
            self._cumulative_rewards[mover] = 0
            for agent in set(rewards) & set(self.agents):
                self._cumulative_rewards[agent] += rewards[agent]
                self.rewards[agent] = rewards[agent] * (self.habit != "only in last")
        dead = [agent for agent in self.agents if agent not in self.living]
        if self.agents:
            is_patient = self.habit == "dead steps wait"
            self.agent_selection = self.rng.choice(
                self.agents if is_patient else dead or self.agents
            )

    def by_hand(self, seed, actions):
        while True:
            self.reset(seed)
            seed, returns, lengths, views = None, defaultdict(float), defaultdict(int), []
            for agent in self.agent_iter():
                seen, reward, terminated, truncated, _ = self.last()
                returns[agent] += reward
                if terminated or truncated:
                    self.step(None)
                    continue
                if (taken := next(actions, None)) is None:
                    return
                views.append({agent: seen.tolist()})
                for each in self.living:
                    lengths[each] += 1
                self.step(taken[agent])
            yield returns, lengths, views
