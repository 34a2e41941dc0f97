"""Runs forward passes of a network under test, and reports failures at the user's line."""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from shapewright.component import Network
from shapewright.diagnostics import Fault, Origin, listing
from shapewright.diagnostics.run_codes import WRONG_OUTPUT
from shapewright.learning.modules import require_outputs
from shapewright.learning.trial.operations import Operation, Recorder
from shapewright.shapes import BATCH, Axis
from shapewright.usercode.source_lines import describe_error, line_of_error, line_of_function

Inputs = Mapping[str, Tensor]
"""A network's inputs by Plan key. A network that sees a whole team also gets the `alive` mask."""
ALIVE = "alive"
_ROUNDING = 1e-4
"""The tolerance for rounding errors, relative to the magnitude of the outputs."""
_MASKED = 1e4
"""Outputs above this magnitude are taken for masked logits, and do not scale the tolerance."""


@dataclass(frozen=True)
class Passes:
    """Runs forward passes of a network under test. `learning` turns gradients on."""

    module: nn.Module
    network: Network
    agents: Axis
    learning: bool = False

    @property
    def is_team(self) -> bool:
        return self.network.scope == "team"

    def __call__(self, inputs: Inputs, seed: int = 0) -> Tensor:
        """Returns the outputs under the random `seed`, 0 for dead agents. A crash is a Fault."""
        try:
            return self._outputs(inputs, seed)
        except Fault as fault:
            origins = [operation.origin for operation in self.recorded(inputs) if operation.line]
            problem = replace(
                fault.diagnostics[0], origin=origins[-1] if origins else self.forward_line
            )
        except Exception as error:
            message = f"the network fails: {describe_error(error)}"
            problem = WRONG_OUTPUT(message, origin=line_of_error(error))
        problem = replace(problem, notes=self.shape_notes(inputs))
        if ones := [str(axis) for axis in self.batch_axes(inputs) if axis.size == 1]:
            label, fix = f"this also removes {listing(ones)}", "name the axis: `squeeze(-1)`"
            for operation in self.recorded(inputs):
                if operation.name == "squeeze" and operation.arguments == 1:
                    raise Fault(replace(problem, origin=operation.origin, label=label, help=fix))
        raise Fault(problem)

    def recorded(self, inputs: Inputs) -> list[Operation]:
        """Returns the tensor operations of one forward pass, up to any exception."""
        with suppress(Exception), Recorder() as recorder:
            self._outputs(inputs, 0)
        return recorder.operations

    @property
    def forward_line(self) -> Origin | None:
        """The first line of the user's `forward`, for a problem that no one operation causes."""
        inner = next((m.module for m in self.module.modules() if hasattr(m, "module")), None)
        return line_of_function(inner.forward) if isinstance(inner, nn.Module) else None

    def is_stochastic(self, inputs: Inputs) -> bool:
        return differ(self(inputs), self(inputs, seed=1))

    def batch_axes(self, inputs: Inputs) -> list[Axis]:
        batch = Axis(BATCH, len(next(iter(inputs.values()))))
        return [batch, self.agents] if self.is_team else [batch]

    def shape_notes(self, inputs: Inputs) -> tuple[str, ...]:
        """Returns one diagnostic note for each input, with its shape."""
        batch = self.batch_axes(inputs)
        return tuple(
            f"`{key}` is {spec.over(*batch)}" + (", and then one-hot" if spec.is_index else "")
            for key, spec in self.network.inputs.items()
        )

    def _outputs(self, inputs: Inputs, seed: int) -> Tensor:
        kwargs = {ALIVE: inputs[ALIVE].clone()} if self.is_team else {}
        for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            reseed(seed)
        with torch.set_grad_enabled(self.learning):
            result = self.module(*(inputs[key].clone() for key in self.network.inputs), **kwargs)
            width = Axis("outputs", self.network.width)
            outputs = require_outputs(result, [*self.batch_axes(inputs), width])
            return torch.where(inputs[ALIVE][..., None], outputs, 0) if self.is_team else outputs


def differ(first: Tensor, second: Tensor, rtol: float = _ROUNDING) -> bool:
    size = torch.where(first.abs() < _MASKED, first.abs(), 0).max().item()
    return not torch.allclose(first, second, rtol=rtol, atol=rtol * size + 1e-9, equal_nan=True)
