"""A JaxMARL env's `reset` and `step_env`, each compiled for a batch of envs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright_plugins.envs.jaxmarl.games import battle_infos

_ALL = "__all__"
"""The key of the done flag that ends an episode."""
_STATE = "world_state"


class View(NamedTuple):
    """What the agents can see and do in a state."""

    obs: dict[str, Any]
    masks: dict[str, Any]
    global_state: Any


class StepResult(NamedTuple):
    """A step's results, with the agents on the last axis. Few arrays cross to numpy faster."""

    rewards: Any
    dones: Any
    """True for an agent that is done, or whose episode is over."""
    is_over: Any
    infos: dict[str, Any]
    """The entries of `info` that are numbers, with NaN for an agent that has none."""


class Program:
    """Has `reset` and `step`, which take one random key per env and return batched values."""

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, list(env.agents)
        self.shapes: tuple[Any, View] = jax.eval_shape(self._start, jax.random.PRNGKey(0))
        """The shapes and dtypes of one env's state and view."""
        self.reset, self.step = jax.jit(jax.vmap(self._reset)), jax.jit(jax.vmap(self._step))

    def _start(self, key: Any) -> tuple[Any, View]:
        obs, state = self.env.reset(key)
        return _strongly_typed(state), _strongly_typed(self._view(obs, state))

    def _reset(self, key: Any, is_reset: Any, current: tuple[Any, View]) -> Any:
        return jax.tree.map(
            lambda new, old: jnp.where(is_reset, new, old), self._start(key), current
        )

    def _step(self, key: Any, state: Any, actions: Any) -> tuple[Any, View, StepResult]:
        # The env's own `step` would reset it, and lose the final observation.
        obs, state, rewards, dones, info = self.env.step_env(key, state, actions)
        infos = {}
        for name, value in {**info, **battle_infos(self.env, state)}.items():
            values = [self._of_agent(value, index) for index in range(len(self.agents))]
            if any(value is not None for value in values):
                infos[name] = _stacked([jnp.nan if value is None else value for value in values])
        is_over = jnp.asarray(dones[_ALL], bool).reshape(())
        are_done = _stacked([dones[agent] for agent in self.agents]).astype(bool) | is_over
        result = StepResult(_stacked([rewards[a] for a in self.agents]), are_done, is_over, infos)
        return _strongly_typed(state), _strongly_typed(self._view(obs, state)), result

    def _view(self, obs: Mapping[str, Any], state: Any) -> View:
        if not (isinstance(obs, Mapping) and obs.keys() >= set(self.agents)):
            message = "the env's observations are not a dict with an entry for each of `agents`"
            raise Fault(ENV_DIFFERS(message, "env", help="convert them in a subclass"))
        masks: Mapping[str, Any] = {}
        for method in ("get_avail_actions", "get_legal_moves"):
            if hasattr(self.env, method) and not masks:
                with suppress(NotImplementedError):
                    masks = getattr(self.env, method)(state)
        sizes = {agent: (getattr(self.env.action_space(agent), "n", 0),) for agent in self.agents}
        discrete = [a for a in self.agents if a in masks and jnp.shape(masks[a]) == sizes[a]]
        return View(
            {agent: self._as_numbers(obs[agent], agent) for agent in self.agents},
            {agent: masks[agent].astype(jnp.int8) for agent in discrete},
            obs.get(_STATE),
        )

    def _as_numbers(self, obs: Any, agent: str) -> Any:
        """Casts to float32, except bytes in a space of bytes, which a network scales as pixels."""
        space = getattr(self.env, "observation_spaces", {}).get(agent)
        is_image = getattr(obs, "dtype", None) == jnp.uint8 == getattr(space, "dtype", None)
        return obs if is_image else jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), obs)

    def _of_agent(self, value: Any, index: int) -> Any:
        """Returns an agent's share of an `info` entry, or None if that is not one number."""
        if isinstance(value, Mapping):
            value = value.get(self.agents[index])
        elif getattr(value, "shape", None) == (len(self.agents),):
            value = value[index]
        is_number = isinstance(value, int | float) or getattr(value, "shape", None) == ()
        return value if is_number else None


def _stacked(numbers: list[Any]) -> Any:
    return jnp.stack([jnp.asarray(number, jnp.float32).reshape(()) for number in numbers])


def _strongly_typed(tree: Any) -> Any:
    """Removes JAX's weak types, which differ after a reset and a step and would compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
