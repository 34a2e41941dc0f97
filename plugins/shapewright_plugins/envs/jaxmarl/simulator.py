"""A batch of JaxMARL envs as a Simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.shapes import Specs
from shapewright.simulation import BatchSimulator, TimeStep
from shapewright_plugins.envs.jaxmarl.games import picture, time_limit_of
from shapewright_plugins.envs.jaxmarl.program import Program, View
from shapewright_plugins.envs.spaces import AgentSpaces


class JaxMarlSimulator(BatchSimulator):
    """Holds the states of a batch of envs. Each reset and step gets a new key for each env."""

    lists_only_living = True

    def __init__(self, source: EnvSource, program: Program) -> None:
        self.envs, self._program, env = source.envs, program, program.env
        _, view_shapes = program.shapes
        self._state, self._view = jax.tree.map(
            lambda leaf: np.zeros((self.envs, *leaf.shape), leaf.dtype), program.shapes
        )
        # The observation spaces are left aside, as several of them misstate their shapes.
        self._spaces = {
            agent: AgentSpaces(_space_of(obs), _to_gymnasium(env.action_space(agent)))
            for agent, obs in _observations(view_shapes, program.agents).items()
        }
        limit = source.habits.time_limit
        limit = time_limit_of(env) if limit == "auto" else limit
        self._time_limit, self._steps = limit or np.inf, np.zeros(self.envs, np.int64)
        self._rng = np.random.default_rng()

    @property
    def agents(self) -> Sequence[str]:
        return self._program.agents

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def reset(self, seed: int | None) -> TimeStep:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        return self.reset_some(np.ones(self.envs, bool))

    def reset_some(self, reset_mask: NDArray[Any]) -> TimeStep:
        current = self._state, self._view
        self._state, self._view = self._program.reset(self._keys(), reset_mask, current)
        self._steps[reset_mask] = 0
        return TimeStep(self._read(), self.agents)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        keys, before, actions = self._keys(), self._state, dict(actions)
        self._state, self._view, result = self._program.step(keys, before, actions)
        rewards, dones, is_over = map(np.asarray, (result.rewards, result.dones, result.is_over))
        self._steps += 1
        terminated, at_limit = dones, is_over & (self._steps >= self._time_limit)
        if np.count_nonzero(at_limit):
            ends_regardless = self._dones_without_limit(keys, before, actions)
            terminated = dones & (~at_limit[:, None] | ends_regardless)
        infos = {name: np.asarray(values) for name, values in result.infos.items()}
        by_agent = {a: {k: v[:, i] for k, v in infos.items()} for i, a in enumerate(self.agents)}
        columns = (~dones, rewards, terminated, dones & ~terminated)
        playing, *results = (dict(zip(self.agents, array.T, strict=True)) for array in columns)
        return TimeStep(self._read(), playing, *results)._replace(infos=by_agent)

    def state(self) -> Any:
        return jax.tree.map(np.asarray, self._view.global_state)

    def render(self) -> Any:
        first = jax.tree.map(lambda leaf: np.asarray(leaf)[0], self._state)
        return picture(self._program.env, first)

    def close(self) -> None:
        """Does nothing, since the envs are only arrays."""

    def _keys(self) -> NDArray[np.uint32]:
        return self._rng.bit_generator.random_raw((self.envs, 1)).view(np.uint32)

    def _read(self) -> dict[str, Any]:
        obs: dict[str, Any] = jax.tree.map(np.asarray, _observations(self._view, self.agents))
        return obs

    def _dones_without_limit(self, keys: Any, state: Any, actions: Any) -> NDArray[Any]:
        """Repeats a step with the state's step counter turned back, and returns who still ends.

        JaxMARL has one flag for both kinds of ending. Without a counter, nobody is terminated.
        """

        def is_counter(leaf: Any) -> bool:
            return leaf.dtype.kind == "i" and np.array_equal(leaf, self._steps - 1)

        if not any(map(is_counter, jax.tree.leaves(state))):
            return np.zeros((self.envs, len(self.agents)), bool)
        rewound = jax.tree.map(lambda x: np.full_like(x, -1) if is_counter(x) else x, state)
        *_, result = self._program.step(keys, rewound, actions)
        return np.asarray(result.dones)


def _observations(view: View, agents: Sequence[str]) -> dict[str, dict[str, Any]]:
    masks = {agent: {"action_mask": mask} for agent, mask in view.masks.items()}
    return {agent: {"observation": view.obs[agent], **masks.get(agent, {})} for agent in agents}


def _space_of(shapes: Any, name: str = "") -> Any:
    """Returns a space for values with these shapes and dtypes, which may be nested in mappings."""
    if isinstance(shapes, Mapping):
        if list(shapes) == ["observation"]:
            return _space_of(shapes["observation"])
        return spaces.Dict({key: _space_of(leaf, key) for key, leaf in shapes.items()})
    if name == "action_mask":
        return spaces.MultiBinary(shapes.shape)
    low, high = (0, 255) if shapes.dtype == np.uint8 else (-np.inf, np.inf)
    return spaces.Box(low, high, shapes.shape, shapes.dtype.type)


def _to_gymnasium(space: Any) -> Any:
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n), dtype=np.int32)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.asarray(space.num_categories), np.int32)
        case "Box":
            bounds = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
            low, high = (bound.astype(np.float32) for bound in bounds)
            return spaces.Box(low, high)
    return space  # which is refused by its name
