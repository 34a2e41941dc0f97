"""Steps a batch of envs that lives on the GPU, and leaves what it gives there."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shapewright.backend.devices import unless_finite, uploaded
from shapewright.backend.tensors import Values, as_numpy, quick_view, torch_dtype
from shapewright.envs.simulator import DeviceSimulator, Simulator, TimeStep
from shapewright.envs.step_writer import Mismatch
from shapewright.envs.values import Array, WrongValueError, pick
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.shapes import Spec, Specs
from shapewright.shapes.keys import FLAGS, group_of, is_action_mask, is_info, is_observation, nested


class DeviceVectorEnv(LocalVectorEnv):
    """A vector env whose simulator is on the GPU.

    A step whose tensors are plainly as declared is put together and checked on the device.

    Any other step, and every reset, takes the way over the host, which converts and explains.
    """

    def __init__(
        self,
        make: Callable[[], Simulator],
        specs: Specs,
        patterns: Mapping[str, Sequence[str]],
        mismatch: Mismatch,
        device: torch.device,
    ) -> None:
        super().__init__(make, specs, patterns, mismatch)
        (simulator,) = self.simulators
        assert isinstance(simulator, DeviceSimulator)
        self._simulator, self.device = simulator, device
        self._seen = {key: spec for key, spec in specs.items() if is_observation(key)}
        self._bounds = {key: self._bounds_of(spec) for key, spec in self._seen.items()}
        spaces = {g: self._index.spaces[own[0]] for g, own in self._index.members.items()}
        self._is_plain = all(
            spec.kind == "continuous" and group_of(key) for key, spec in self._seen.items()
        ) and not any(is_action_mask(key) or is_info(key) for key in specs)
        self._sends = {g: own["action"] for g, own in spaces.items()}
        self._limits = {g: self._bounds_of(live) for g, live in self._sends.items()}

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> dict[str, Any]:
        return self._uploaded(super().reset(chosen, seeds))

    def step(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        time_step = self._simulator.step_tensors(self._moves(actions))
        if not (joined := self._is_plain and self._joined(time_step)):
            return self._over_the_host(time_step)
        tensors, is_sound = joined
        self._writer.count_steps(1)
        unless_finite(torch.where(is_sound, 0.0, torch.nan), lambda: self._explain(time_step))
        return {key: quick_view(tensor) for key, tensor in tensors.items()}

    def _explain(self, time_step: TimeStep) -> None:
        self._writer.count_steps(-1)
        self._over_the_host(time_step)

    def _over_the_host(self, time_step: TimeStep) -> Values:
        self._writer.begin()
        time_step = TimeStep(*map(as_numpy, time_step))
        self._writer.take(self._places[0], time_step, self._simulator)
        self._infos.take(self._places[0], time_step.infos)
        return self._uploaded(self._writer.finish()) | self._infos.finish()

    def _moves(self, actions: Mapping[str, Tensor]) -> dict[str, Tensor]:
        moves: dict[str, Tensor] = {}
        for group, live in self._sends.items():
            declared, action = (
                self._actions[group],
                torch.as_tensor(actions[group], device=self.device),
            )
            if (declared.kind, declared.feature_shape) != (live.kind, live.feature_shape):
                encoded = self._encoded(as_numpy(actions))
                return {a: torch.as_tensor(own, device=self.device) for a, own in encoded.items()}
            if live.kind == "continuous":
                action = action.clamp(*self._limits[group])
            own = action.to(torch_dtype(live.dtype), copy=True).unbind(1)
            moves |= dict(zip(self._index.members[group], own, strict=True))
        return moves

    def _joined(self, time_step: TimeStep) -> tuple[dict[str, Tensor], Tensor] | None:
        """Returns a step of the declared forms, and whether its values are allowed."""
        found, checks, members = {}, [], self._index.members
        for key, spec in self._seen.items():
            group, *path = nested(key)
            try:
                values = [pick(time_step.seen[agent], tuple(path)) for agent in members[group]]
                tensor = found[key] = torch.stack(values, 1)
            except (WrongValueError, RuntimeError, TypeError):
                return None
            if (tensor.shape, tensor.dtype) != (spec.shape, torch_dtype(spec.dtype)):
                return None
            checks.append((tensor.isfinite() & (tensor == tensor.clamp(*self._bounds[key]))).all())

        first = next(iter(time_step.terminated))
        ended, cut = time_step.terminated[first][:, None], time_step.truncated[first][:, None]
        found |= dict(zip(FLAGS, (ended | cut, ended, cut & ~ended), strict=True))
        for group, own in members.items():
            if any(time_step.rewards[agent].shape != ended.shape[:1] for agent in own):
                return None
            rewards = torch.stack([time_step.rewards[agent] for agent in own], 1).float()[..., None]
            checks.append(rewards.isfinite().all())
            found |= {f"{group}.reward": rewards, f"{group}.mask": ~ended.repeat(1, len(own))}
            for name, flag in zip(FLAGS, (ended | cut, ended, cut), strict=True):
                found[f"{group}.{name}"] = flag[:, None].repeat(1, len(own), 1)
        return found, torch.stack(checks).all()

    def _bounds_of(self, spec: Spec) -> tuple[Tensor, Tensor]:
        dtype = torch.float64 if spec.dtype == "float64" else torch.float32
        low, high = (
            torch.tensor(unset if bound is None else bound, dtype=dtype, device=self.device)
            for bound, unset in ((spec.low, -torch.inf), (spec.high, torch.inf))
        )
        return low, high

    def _uploaded(self, arrays: Mapping[str, Array]) -> Values:
        tensors = uploaded({key: torch.as_tensor(a) for key, a in arrays.items()}, self.device)
        return {key: quick_view(tensor) for key, tensor in tensors.items()}
