"""Detects outputs that depend on other rows of the batch, or on dead agents."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.module_codes import DEAD_INFLUENCE, MIXES_ROWS
from shapewright.learning.trial.operations import mixing_operation
from shapewright.learning.trial.passes import ALIVE, Inputs, Passes, differ


@dataclass(frozen=True)
class Dependence:
    """Replaces part of `inputs` by values from `others`, and watches the remaining outputs."""

    passes: Passes
    inputs: Inputs
    others: Inputs

    def on_other_rows(self) -> Diagnostic | None:
        batch = self.passes.batch_axes(self.inputs)[0]
        is_odd = torch.arange(batch.size) % 2 == 1
        for changed in (is_odd, ~is_odd):
            if key := self._influential(changed, [*self.inputs]):
                message = f"along axis 0, `{batch}`, one row of `{key}` changes another's outputs"
                fix = "use `batch_first=True`, or another axis for a softmax, a sum or a norm"
                return self._located(MIXES_ROWS(message, help=fix), key, changed)
        return None

    def on_dead_agents(self) -> Diagnostic | None:
        if not self.passes.is_team:
            return None
        dead, axis = ~self.inputs[ALIVE], f"axis 1, `{self.passes.agents}`"
        if (key := self._influential(dead, [*self.passes.network.inputs])) is None:
            return None
        message = f"along {axis}, a dead agent's `{key}` changes a living one's outputs"
        fix = "mask it with `alive`, as in `key_padding_mask=~alive`"
        return self._located(DEAD_INFLUENCE(message, help=fix), key, dead)

    def with_equal_rows(self) -> "Dependence":
        """Returns this test for inputs in which all rows and agents are equal.

        Every agent is then a neighbour of all others, and any change can move a maximum.
        """
        first = (0, 0) if self.passes.is_team else 0
        alike = {k: x if k == ALIVE else x[first].expand_as(x) for k, x in self.inputs.items()}
        return replace(self, inputs=alike)

    def _influential(self, changed: Tensor, keys: list[str]) -> str | None:
        """Returns the key of an input whose `changed` part affects the other parts' outputs."""
        before = self.passes(self.inputs)[~changed]

        def has_effect(*keys: str) -> bool:
            return differ(before, self.passes(self._changed(changed, *keys))[~changed])

        return next(filter(has_effect, keys), keys[0]) if has_effect(*keys) else None

    def _changed(self, where: Tensor, *keys: str) -> Inputs:
        inputs = {key: tensor.contiguous().clone() for key, tensor in self.inputs.items()}
        for key in keys:
            inputs[key][where] = self.others[key][where]
        return inputs

    def _located(self, problem: Diagnostic, key: str, changed: Tensor) -> Diagnostic:
        """Points `problem` at the operation that mixes the `changed` part with the rest."""
        varied = self._changed(changed, key), self._changed(~changed, *self.passes.network.inputs)
        operation = mixing_operation(*map(self.passes.recorded, (self.inputs, *varied)))
        problem = replace(problem, notes=self.passes.shape_notes(self.inputs))
        if operation is None:
            return problem
        label = f"in `{operation.name}`, which gives {list(operation.results[0].shape)}"
        return replace(problem, origin=operation.origin, label=label)
