"""Runs the planned mixer of a group: a sum, QMIX's, or a module with the interface for users."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import QMixer

from shapewright.component import Call, Network
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import (
    GroupNetwork,
    LearnerContext,
    build_network,
    import_target,
    require_outputs,
)
from shapewright.shapes import BATCH, Axis
from shapewright.shapes.keys import WHOLE_TEAM, nested
from shapewright_plugins.models.module.layers import Wrapper

_KEYWORDS = ("values", "actions", "alive")


class Mixer(nn.Module):
    """Mixes the living agents' Q-values into a team value.

    `reader` encodes the state, and `mix` mixes given that. VDN has neither, and a user's mixer gets
    the state as it is.
    """

    def __init__(self, context: LearnerContext) -> None:
        super().__init__()
        self._mask, self._action_mask = context.key("mask"), context.key("action_mask")
        self.reader: nn.Module | None = None
        self.mix: nn.Module | None = None
        planned = context.learning.networks
        if (mixer := planned.get("mixer")) is None:
            return
        is_qmix = mixer.role == "critic"  # in stored Plans, QMIX's state encoder has this name
        encoder = "mixer" if is_qmix else "mixer_state"
        if encoder in planned:
            self.reader = _reader(context, encoder, planned[encoder])
        inputs = [*planned[encoder].inputs] if self.reader else [*mixer.inputs][: -len(_KEYWORDS)]
        self._state_keys = [nested(key.removesuffix(WHOLE_TEAM)) for key in inputs]
        if is_qmix:
            self.mix = QMixer((mixer.outputs,), mixer.outputs, context.agents, "cpu")
        else:
            self.mix = build_network(mixer, context.agents)

    def forward(self, values: Tensor, actions: Tensor, steps: TensorDictBase) -> Tensor:
        """Returns the `[...]` team values of `[..., agent]` actions, given the state in `steps`.

        `values` has the Q-value of every action, `[..., agent, action]`.
        """
        alive: Tensor = steps[self._mask]
        chosen = values.gather(-1, actions[..., None]) * alive[..., None]
        if self.mix is None:
            return chosen.sum((-2, -1))
        if isinstance(self.mix, QMixer):
            mixed: Tensor = self.mix(chosen, *self._state(steps))
        else:
            mixed = self.mix(
                *self._state(steps), self._without_illegal(values, steps), actions, alive
            )
        return mixed[..., 0]

    def _state(self, steps: TensorDictBase) -> list[Tensor]:
        if isinstance(self.reader, GroupNetwork):  # a team model gives its mean over the living
            shares = (alive := steps[self._mask]) / alive.sum(-1, keepdim=True).clamp(min=1)
            return [(self.reader.outputs(steps) * shares[..., None]).sum(-2)]
        inputs = [*map(steps.get, self._state_keys)]
        return [self.reader(*inputs)] if self.reader else inputs

    def _without_illegal(self, values: Tensor, steps: TensorDictBase) -> Tensor:
        """Gives each illegal action its agent's lowest legal value, so that no max picks it."""
        if values.shape[-1] == 1 or (mask := steps.get(self._action_mask, None)) is None:
            return values
        is_legal = mask.reshape(values.shape).bool()
        lowest = torch.where(is_legal, values, values.amax(-1, True)).amin(-1, True)
        return torch.where(is_legal, values, lowest.detach())


class UserMixer(Wrapper):
    """Wraps a mixer's module so that it accepts any leading axes, and checks its result."""

    def __init__(
        self, target: str, args: dict[str, Any], inputs: Sequence[Any], agents: int, actions: int
    ) -> None:
        super().__init__(inputs)
        parameters = inspect.signature(import_target(target, ".target")).parameters
        counts = {"actions": actions} if "actions" in parameters and "actions" not in args else {}
        self.build(Call(target=target, args=args, key=".target"), agents, **counts)
        self.is_monotonic = getattr(self.module, "is_monotonic", True)
        try:
            inspect.signature(self.module.forward).bind(0, *inputs, **dict.fromkeys(_KEYWORDS))
        except TypeError as error:
            given = f"{listing(['chosen', *self.shapes])}, and the keywords {listing(_KEYWORDS)}"
            message = f"the `forward` of `{target}` cannot take {given}: {error}"
            fix = "write `forward(self, chosen, *inputs, values, actions, alive)`"
            raise Fault(CANNOT_BUILD(message, ".target", help=fix)) from None

    def forward(self, *inputs: Tensor) -> Tensor:
        """Takes the state's tensors, and then the Q-values, the actions and the mask."""
        *state, values, actions, alive = inputs
        leading, alive = alive.shape[:-1], alive.flatten(0, -2)
        values = torch.where(alive[..., None], values.flatten(0, -3), 0)
        actions = torch.where(alive, actions.flatten(0, -2), 0)
        mixed = self.module(
            values.gather(-1, actions[..., None])[..., 0].clone(),
            *self.arguments(state, [len(alive)]),
            values=values.clone(),
            actions=actions.clone(),
            alive=alive | ~alive.any(-1, keepdim=True),  # a softmax over nobody would be NaN
        )
        return require_outputs(mixed, [Axis(BATCH, len(alive))]).reshape(*leading, 1)


def _reader(context: LearnerContext, name: str, planned: Network) -> nn.Module:
    if planned.scope == "team":
        return context.network(name, writes="state", shared=True)
    return build_network(planned, context.agents)
