"""Runs a TorchRL transform as a `StepTransform`."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv, VecNormV2

from shapewright.acting.transforms import StepTransform
from shapewright.backend.tensors import Nesting, Values, dotted, leaves
from shapewright.backend.torchrl_specs import composite
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS, NEXT, is_carried, under


class ParentEnv(EnvBase):
    """A stand-in env, with the specs of the previous stage, as a TorchRL transform's `parent`.

    A transform may step its parent, as `FrameSkipTransform` does. That calls `step_env`.
    """

    def __init__(
        self, specs: Specs, device: torch.device | None, step_env: Callable[[Values], Values]
    ) -> None:
        super().__init__(batch_size=torch.Size(specs[f"{NEXT}.done"].shape[:1]), device=device)
        self.nest, self._step_env = Nesting(specs, device), step_env
        after = {k.removeprefix(f"{NEXT}."): spec for k, spec in specs.items() if under(k, NEXT)}
        flags = {key: spec for key, spec in after.items() if key.rpartition(".")[2] in FLAGS}
        actions = {f"{group}.action": specs[f"{group}.action"] for group in agent_axes(specs)}
        self.observation_spec = composite({k: spec for k, spec in specs.items() if is_carried(k)})
        self.full_action_spec = composite(actions)
        self.full_reward_spec = composite({k: s for k, s in after.items() if k not in flags})
        self.full_done_spec = composite(flags)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.nest(self._step_env(leaves(tensordict)))

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        raise NotImplementedError("a transform cannot reset the env by itself")

    def _set_seed(self, seed: int | None) -> None:
        """Does nothing, because the rollout seeds the real envs."""


class TorchRlAdapter(StepTransform):
    """Calls a TorchRL transform's hooks as `TransformedEnv` would. It keeps its own state.

    Only `apply_to` works until `attach` has been called.
    """

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform = transform
        self.unplanned: dict[Any, Any] = {}
        """The specs of keys that TorchRL transforms have added and the Plan does not list."""

    def attach(self, parent: ParentEnv, unplanned: dict[Any, Any]) -> None:
        """Sets the transform's parent env. `unplanned` has specs that earlier transforms added."""
        for key, spec in unplanned.items():
            parent.observation_spec = parent.observation_spec.clone().set(key, spec)
        # TorchRL cannot find the parent of a nested `Compose` that comes first.
        chain = Compose([Transform(), self.transform]).to(parent.device or "cpu")
        env = TransformedEnv(parent, chain)
        # In a list, so that the env is no submodule. The transform refers to it only weakly.
        self._nest, self._env = parent.nest, [env]
        _ = env.input_spec  # some transforms initialise themselves when their specs are read
        specs = env.observation_spec.items(include_nested=True, leaves_only=True)
        self.unplanned = {key: spec for key, spec in specs if not is_carried(dotted(key))}

    def forward(self, values: Values) -> Values:
        data = self._nest.any_rows(values)
        if any(isinstance(part, VecNormV2) for part in self.transform.modules()):
            return leaves(self.transform._step(data, data))  # it does not implement `_call`
        return leaves(self.transform._call(data))

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        request = TensorDict({"_reset": reset_mask[:, None]}, [len(reset_mask)])
        request = self.transform._reset_env_preprocess(request)
        return state, leaves(self.transform._reset(request, self._nest(values)))

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        return state, leaves(self.transform._step(self._nest(before), self._nest(values)))

    def inverse(self, values: Values) -> Values:
        return leaves(self.transform._inv_call(self._nest.any_rows(values)))

    def apply_to(self, data: TensorDictBase) -> TensorDictBase:
        result: TensorDictBase = self.transform(data)
        return result
