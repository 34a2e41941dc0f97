"""Converts a group's tensors between the specs in the config and the env's own spaces."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.distributions import action_head
from shapewright.backend import randomness
from shapewright.backend.tensors import torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.encoding import encoder
from shapewright.envs.placement import env_maker
from shapewright.envs.simulator import ExternalEnvSimulator, NativeSpace, Simulator
from shapewright.envs.values import Array
from shapewright.plan import Plan
from shapewright.shapes import Spec
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.padding import exists
from shapewright.shapes.spec import paired_bounds, unnamed


class EnvFormat:
    """Converts a group's values between the config's specs ("declared") and the env's own spaces.

    `decode` and `encode` use torch, and become part of an exported file. `read` and `sent` use the
    numpy code of `shapewright.load`, as a reference against which that file is checked.
    """

    def __init__(self, plan: Plan, group: str) -> None:
        specs = plan.specs("env")
        self._specs = {key.removeprefix(f"{group}."): spec for key, spec in specs.items()}
        self._declared = self._live = specs[f"{group}.action"]
        self._simulator: Simulator | None = None
        self._agents = [f"{group}_{agent}" for agent in range(self._declared.shape[1])]
        self._native: dict[str, list[NativeSpace]] = {}
        if plan.env and not plan.env.gives_arrays:
            with randomness.isolated(), closing(env_maker(plan)()) as simulator:
                index = AgentIndex(simulator, plan.env.patterns, specs)
                if problems := [*index.misplaced()] or [*index.misdeclared()]:
                    raise Fault(*problems)
                self._simulator, self._agents = simulator, index.members[group]
                native = [simulator.native_spaces(agent) for agent in self._agents]
            self._live = index.spaces[self._agents[0]]["action"].over(*self._declared.batch)
            self._native = self._for_all_agents(native)
        self._heads = action_head(self._declared.over()), action_head(self._live.over())
        fixed = {policy.agent for policy in plan.policies if policy.group == group}
        self.is_fixed = np.array([str(agent) in fixed for agent in self._agents])
        """`[agent]`: True for an agent that the config's `policies` gives to a fixed policy."""

    def spec(self, name: str) -> Spec:
        """Returns the spec of a key such as `action`, with the env's own shape and dtype."""
        spec = self._live if name == "action" else self._specs[name]
        if name not in self._native:
            return spec
        start = self._start(name)
        dtype = declarable(start.dtype.name)
        if start.any() or start.shape[1:] != spec.feature_shape:
            return Spec("continuous", dtype, unnamed(start.shape[1:]), spec.batch)
        return replace(spec, dtype=dtype)

    def decode(self, name: str, tensor: Tensor) -> Tensor:
        """Converts an input such as `observation` from the env's own space to the config's spec."""
        spec, action = self._specs[name], self._declared
        if name in self._native:
            tensor = tensor.long() - _constant(self._start(name), tensor)
            tensor = tensor.reshape(-1, *spec.shape[1:]).to(torch_dtype(spec.dtype))
        if name == "action_mask" and action.agent_sizes:
            unpadded = np.reshape(exists(action), (action.shape[1], *spec.feature_shape[-1:]))
            tensor = (tensor.bool() & _constant(unpadded, tensor)).to(tensor.dtype)
        if name in ("mask", "acting") and self.is_fixed.any():
            tensor = tensor & _constant(~self.is_fixed, tensor)  # hidden, as in training
        return tensor

    def encode(self, action: Tensor) -> Tensor:
        """Converts an action from the config's spec to the env's own action space."""
        (declared, live), spec = self._heads, self.spec("action")
        if self._live.choices:
            action = live.action(declared.to_raw(action))
        action = action.reshape(-1, *spec.shape[1:])
        if "action" in self._native and (start := self._start("action")).any():
            action = action.long() + _constant(start, action)
        if self._declared.kind == "continuous":
            low, high = (_constant(bound.astype(float), action) for bound in self._bounds())
            action = action.double().clamp(low, high)
        return action.to(torch_dtype(spec.dtype))

    def read(self, name: str, declared: Array) -> tuple[Array, Array]:
        """Makes a test input for an export from `declared`, which has values in the config's spec.

        Returns the values in the env's own space, and `shapewright.load`'s conversion of them.
        """
        if name not in self._native:
            return declared, declared
        start, spaces = self._start(name), self._native[name]
        native = (declared.reshape(-1, *start.shape) + start).astype(self.spec(name).dtype)
        read = [[s.read(value) for s, value in zip(spaces, row, strict=True)] for row in native]
        return native, np.array(read, declared.dtype)

    def sent(self, actions: Array) -> Array:
        """Converts `[env, agent, ...]` actions to the env's space, as `shapewright.load` would."""
        encode = encoder(self._declared.over(), self._live.over())
        rows = [self._stacked("action", self._sent_by_agent(encode(row))) for row in actions]
        return np.array(rows, declarable(rows[0].dtype.name))

    def _sent_by_agent(self, actions: Array) -> list[Array]:
        if not isinstance(self._simulator, ExternalEnvSimulator):
            return list(actions)
        sent = []
        for agent, action in zip(self._agents, actions, strict=True):
            argument = self._simulator.to_env_action({agent: np.asarray(action)})
            if isinstance(argument, tuple):
                argument = argument[self._simulator.agents.index(agent)]
            sent.append(np.asarray(argument[agent] if isinstance(argument, Mapping) else argument))
        return sent

    def _for_all_agents(
        self, native: Sequence[Mapping[str, NativeSpace]]
    ) -> dict[str, list[NativeSpace]]:
        spaces = {}
        for name in {name for agent in native for name in agent}:
            as_declared = NativeSpace(np.zeros(self._specs[name].feature_shape, int), None, np.copy)
            spaces[name] = [agent.get(name, as_declared) for agent in native]
        return spaces

    def _start(self, name: str) -> Array:
        return self._stacked(name, [space.start for space in self._native[name]])

    def _bounds(self) -> list[Array]:
        """Returns `[low, high]`, to which `shapewright.load` clips a continuous action."""
        if bounds := [space.bounds for space in self._native.get("action", ()) if space.bounds]:
            return [self._stacked("action", limits) for limits in zip(*bounds, strict=True)]
        return list(np.array(paired_bounds(self._live.low, self._live.high), self._live.dtype).T)

    def _stacked(self, name: str, arrays: Sequence[Array]) -> Array:
        """Stacks one array per agent, zero-padding them if the agents' sizes of `name` differ."""
        if self._specs[name].agent_sizes and (shape := self._specs[name].feature_shape):
            rows = [array.reshape(prod(shape[:-1]), -1) for array in arrays]
            arrays = [np.pad(r, [(0, 0), (0, shape[-1] - r.shape[1])]).reshape(shape) for r in rows]
        if len({array.shape for array in arrays}) > 1:
            message = f"the agents' `{name}` spaces differ in shape, so they cannot share a tensor"
            raise Fault(CANNOT_EXPORT(message, "env.groups", help="put them in separate groups"))
        return np.stack(arrays)


def _constant(array: Array, like: Tensor) -> Tensor:
    array = array.astype(np.int64) if array.dtype.kind in "iu" else array
    return torch.tensor(array, device=like.device)
