"""The vector env over a simulator that runs on the GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shapewright.backend.devices import to_device, unless_finite
from shapewright.backend.tensors import Values, as_numpy, quick_view, torch_dtype
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.simulator import DeviceSimulator, TimeStep
from shapewright.envs.values import Array, WrongValueError, pick
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.shapes import Spec
from shapewright.shapes.keys import FLAGS, group_of, is_action_mask, is_info, is_observation, nested


class DeviceVectorEnv(LocalVectorEnv):
    """A vector env over a GPU simulator, whose steps stay on the GPU.

    A step with the declared shapes and dtypes gets a quick check for NaN and bounds on the GPU.
    Resets, steps of other shapes or dtypes, and steps that fail the check are copied to the CPU,
    where the usual `StepWriter` converts and validates them.
    """

    def __init__(self, setup: EnvSetup, device: torch.device) -> None:
        super().__init__(setup)
        (simulator,) = self.simulators
        assert isinstance(simulator, DeviceSimulator)
        self._simulator, self.device, specs = simulator, device, setup.specs
        self._observations = {key: spec for key, spec in specs.items() if is_observation(key)}
        self._bounds = {key: self._bounds_of(spec) for key, spec in self._observations.items()}
        self._can_screen = all(
            spec.kind == "continuous" and group_of(key) for key, spec in self._observations.items()
        ) and not any(is_action_mask(key) or is_info(key) for key in specs)
        spaces = self._writer.index.spaces
        self._live_actions = {g: spaces[names[0]]["action"] for g, names in self.members.items()}
        self._action_bounds = {g: self._bounds_of(live) for g, live in self._live_actions.items()}

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Values:
        return self._uploaded(super().reset(reset_mask, seeds))

    def step(self, actions: Mapping[str, Any]) -> Values:
        time_step = self._simulator.step_tensors(self._encode(actions))
        if not (screened := self._can_screen and self._screen(time_step)):
            return self._step_on_cpu(time_step)
        step, is_valid = screened
        self._writer.validator.steps += 1
        unless_finite(torch.where(is_valid, 0.0, torch.nan), lambda: self._explain(time_step))
        return {key: quick_view(tensor) for key, tensor in step.items()}

    def _explain(self, time_step: TimeStep) -> None:
        self._writer.validator.steps -= 1  # the CPU path counts the step again
        self._step_on_cpu(time_step)

    def _step_on_cpu(self, time_step: TimeStep) -> Values:
        self._writer.begin()
        time_step = TimeStep(*map(as_numpy, time_step))
        self._writer.write(self._places[0], time_step, self._simulator)
        return self._uploaded(self._writer.finish()) | self._writer.infos

    def _encode(self, actions: Mapping[str, Tensor]) -> dict[str, Tensor]:
        by_agent: dict[str, Tensor] = {}
        for group, live in self._live_actions.items():
            declared = self._setup.specs[f"{group}.action"]
            if (declared.kind, declared.feature_shape) != (live.kind, live.feature_shape):
                encoded = self._writer.encode(as_numpy(actions))
                return {a: torch.as_tensor(x, device=self.device) for a, x in encoded.items()}
            action = torch.as_tensor(actions[group], device=self.device)
            if live.kind == "continuous":
                action = action.clamp(*self._action_bounds[group])
            columns = action.to(torch_dtype(live.dtype), copy=True).unbind(1)
            by_agent |= dict(zip(self.members[group], columns, strict=True))
        return by_agent

    def _screen(self, time_step: TimeStep) -> tuple[dict[str, Tensor], Tensor] | None:
        """Checks a step on the GPU. Returns its tensors by key, and whether all are in range.

        Returns None if a shape or dtype differs from its spec.
        """
        step, checks = {}, []
        for key, spec in self._observations.items():
            group, *path = nested(key)
            try:
                values = [pick(time_step.obs[agent], tuple(path)) for agent in self.members[group]]
                tensor = step[key] = torch.stack(values, 1)
            except (WrongValueError, RuntimeError, TypeError):
                return None
            if (tensor.shape, tensor.dtype) != (spec.shape, torch_dtype(spec.dtype)):
                return None
            checks.append((tensor.isfinite() & (tensor == tensor.clamp(*self._bounds[key]))).all())

        first = next(iter(time_step.terminated))  # all agents end together
        ended, cut = time_step.terminated[first][:, None], time_step.truncated[first][:, None]
        step |= dict(zip(FLAGS, (ended | cut, ended, cut & ~ended), strict=True))
        for group, agents in self.members.items():
            if any(time_step.rewards[agent].shape != ended.shape[:1] for agent in agents):
                return None
            rewards = torch.stack([time_step.rewards[a] for a in agents], 1).float()[..., None]
            checks.append(rewards.isfinite().all())
            step |= {f"{group}.reward": rewards, f"{group}.mask": ~ended.repeat(1, len(agents))}
            for name, flag in zip(FLAGS, (ended | cut, ended, cut), strict=True):
                step[f"{group}.{name}"] = flag[:, None].repeat(1, len(agents), 1)
        return step, torch.stack(checks).all()

    def _bounds_of(self, spec: Spec) -> tuple[Tensor, Tensor]:
        dtype = torch.float64 if spec.dtype == "float64" else torch.float32
        low, high = (
            torch.tensor(unset if bound is None else bound, dtype=dtype, device=self.device)
            for bound, unset in ((spec.low, -torch.inf), (spec.high, torch.inf))
        )
        return low, high

    def _uploaded(self, arrays: Mapping[str, Array]) -> Values:
        tensors = {key: torch.as_tensor(array) for key, array in arrays.items()}
        return {key: quick_view(to_device(tensor, self.device)) for key, tensor in tensors.items()}
