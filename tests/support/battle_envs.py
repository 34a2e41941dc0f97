"""Small envs with the interfaces of PyMARL and JaxMARL, and one with neither."""

import numpy as np


class Skirmish:
    """Each unit that attacks earns the team 1. Unit 0 dies at step 2, and can then only wait."""

    def __init__(self, limit=5, wins_at=None, flags_limit=True, says=None):
        self.limit, self.wins_at, self.flags_limit, self.says = limit, wins_at, flags_limit, says

    def get_env_info(self):
        sizes = {"n_agents": 3, "n_actions": 2, "obs_shape": 2, "state_shape": 4}
        return sizes | {"episode_limit": self.limit}

    def reset(self):
        self.t = 0
        return self.get_obs(), self.get_state()

    def get_obs(self):
        return [np.array([self.t, unit], float) for unit in range(3)]

    def get_state(self):
        return [self.t] * 4

    def get_avail_actions(self):
        return [[1, int(unit > 0 or self.t < 2)] for unit in range(3)]

    def step(self, actions):
        assert all(self.get_avail_actions()[unit][action] for unit, action in enumerate(actions))
        self.t += 1
        has_won = self.t == self.wins_at
        info = {"battle_won": has_won} | (
            {} if self.says is None or not has_won else {"episode_limit": self.says}
        )
        return float(sum(actions)), has_won or (self.flags_limit and self.t == self.limit), info


class Gymnasiumlike(Skirmish):
    """EPyMARL's later form of the interface."""

    def reset(self, seed=None, options=None):
        return super().reset()[0], {}

    def step(self, actions):
        reward, _, info = super().step(actions)
        return self.get_obs(), reward, info["battle_won"], self.t == self.limit, info


class Seeded(Skirmish):
    """Its observations are fixed by the seed, and by nothing that a run could seed otherwise."""

    def reset(self, seed=None):
        self.t, self.drawn = 0, np.random.default_rng(seed).random((3, 2))

    def get_obs(self):
        return self.drawn


class Stranger:
    def reset(self):
        return 0

    def step(self, action):
        return 0


def race(goal=3, max_steps=4, has_counter=True):
    """Two runners, each done at the goal. The race ends when both are, or at the time limit."""
    import jax.numpy as jnp
    from jaxmarl.environments import MultiAgentEnv, spaces

    class Race(MultiAgentEnv):
        def __init__(self):
            super().__init__(2)
            self.max_steps = max_steps
            self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

        def reset(self, key):
            state = {"at": jnp.zeros(2), "t": 0 if has_counter else 0.0}
            return self.get_obs(state), state

        def get_obs(self, state):
            return {agent: state["at"][i, None] for i, agent in enumerate(self.agents)}

        def step_env(self, key, state, actions):
            moves = jnp.array([actions[agent] for agent in self.agents]) * (state["at"] < goal)
            state = {"at": state["at"] + moves, "t": state["t"] + 1}
            dones = (state["at"] >= goal) | (state["t"] >= max_steps)
            flags = dict(zip(self.agents, dones, strict=True)) | {"__all__": dones.all()}
            rewards = dict(zip(self.agents, moves * 1.0, strict=True))
            return self.get_obs(state), state, rewards, flags, {"at": state["at"]}

    return Race()
