"""Forward passes of a network on trial, with any failure put at the user's line."""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from shapewright.component import Network
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.module_codes import WRONG_OUTPUT
from shapewright.learning.networks import require_outputs
from shapewright.learning.trial.operations import Operation, Recorder
from shapewright.learning.trial.source_lines import described, line_of_error
from shapewright.shapes import BATCH, Axis

Inputs = Mapping[str, Tensor]
"""By the planned keys and, for a team, `ALIVE`."""
ALIVE = "alive"
ROUNDING = 1e-4
"""The difference that may come of rounding, as a share of the outputs' size."""
_MASKED = 1e4
"""An output beyond this stands for an action that is ruled out, and says nothing of that size."""


@dataclass(frozen=True)
class Passes:
    """Calls a built network. With `learning` it does so as an update does, and else as acting."""

    module: nn.Module
    network: Network
    agents: Axis
    learning: bool = False

    @property
    def is_team(self) -> bool:
        return self.network.scope == "team"

    def __call__(self, inputs: Inputs, seed: int = 0) -> Tensor:
        """Returns the outputs, with zeros for the dead, or raises a Fault."""
        try:
            return self._outputs(inputs, seed)
        except Fault as fault:
            last = [each for each in self.recorded(inputs) if each.line][-1:]
            found = replace(fault.diagnostics[0], origin=last[0].origin if last else None)
        except Exception as error:
            message = f"the network fails: {described(error)}"
            found = WRONG_OUTPUT(message, origin=line_of_error(error))
        found = replace(found, notes=self.shapes(inputs))
        ones = [str(axis) for axis in self.batch_axes(inputs) if axis.size == 1]
        for each in self.recorded(inputs) if ones else ():
            if each.name == "squeeze" and each.arguments == 1:
                label, fix = f"this also removes {listing(ones)}", "name the axis: `squeeze(-1)`"
                raise Fault(replace(found, origin=each.origin, label=label, help=fix))
        raise Fault(found)

    def recorded(self, inputs: Inputs) -> list[Operation]:
        """Returns the operations of a pass, as far as it gets."""
        with suppress(Exception), Recorder() as recorder:
            self._outputs(inputs, 0)
        return recorder.operations

    def draws(self, inputs: Inputs) -> bool:
        """Whether the outputs depend on random numbers."""
        return differ(self(inputs), self(inputs, seed=1))

    def batch_axes(self, inputs: Inputs) -> list[Axis]:
        return [Axis(BATCH, len(next(iter(inputs.values())))), *[self.agents] * self.is_team]

    def shapes(self, inputs: Inputs) -> tuple[str, ...]:
        """Returns a note on each input."""
        batch = self.batch_axes(inputs)
        return tuple(
            f"`{key}` is {spec.over(*batch)}" + ", and then one-hot" * spec.is_index
            for key, spec in self.network.inputs.items()
        )

    def _outputs(self, inputs: Inputs, seed: int) -> Tensor:
        named = {ALIVE: inputs[ALIVE].clone()} if self.is_team else {}
        for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            reseed(seed)
        with torch.set_grad_enabled(self.learning):
            result = self.module(*(inputs[key].clone() for key in self.network.inputs), **named)
            width = Axis("outputs", self.network.outputs + self.network.memory)
            outputs = require_outputs(result, [*self.batch_axes(inputs), width])
            return torch.where(inputs[ALIVE][..., None], outputs, 0) if self.is_team else outputs


def differ(first: Tensor, second: Tensor, share: float = ROUNDING) -> bool:
    """Whether two outputs differ by more than rounding."""
    size = torch.where(first.abs() < _MASKED, first.abs(), 0).max().item()
    return not torch.allclose(first, second, rtol=share, atol=share * size + 1e-9, equal_nan=True)
