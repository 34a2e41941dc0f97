"""Detects outputs that depend on other rows of the batch, on dead agents or on random numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import DEAD_INFLUENCE, MIXES_ROWS, NOT_DETERMINISTIC
from shapewright.learning.trial.operations import mixing_operation
from shapewright.learning.trial.passes import ALIVE, Inputs, Passes, differ

_BATCH_ROUNDING = 2e-3
"""The relative tolerance when a row's output in a batch is compared with its output alone."""


@dataclass(frozen=True)
class Dependence:
    """Tests whether one batch entry's or agent's inputs leak into the outputs of another.

    It replaces part of `inputs` with values from `others`, a second random batch.
    """

    passes: Passes
    inputs: Inputs
    others: Inputs

    def on_other_rows(self) -> Diagnostic | None:
        batch = self.passes.batch_axes(self.inputs)[0]
        is_odd = torch.arange(batch.size) % 2 == 1
        for changed in (is_odd, ~is_odd):
            if key := self._influential(changed, [*self.inputs]):
                message = f"along axis 0, `{batch}`, one row of `{key}` changes another's outputs"
                fix = "use `batch_first=True`, or another axis in a softmax, sum, norm or reshape"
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

    def _influential(self, changed: Tensor, keys: list[str]) -> str | None:
        """Returns an input key whose masked (`changed`) entries affect unmasked outputs, if any."""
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
        """Adds to `problem` the source line where input `key` leaks across rows or agents."""
        varied = self._changed(changed, key), self._changed(~changed, *self.passes.network.inputs)
        operation = mixing_operation(*map(self.passes.recorded, (self.inputs, *varied)))
        problem = replace(problem, notes=self.passes.shape_notes(self.inputs))
        if operation is None:
            return problem
        label = f"in `{operation.name}`, which gives {list(operation.results[0].shape)}"
        return replace(problem, origin=operation.origin, label=label)


def refuse_mixing(dependence: Dependence, alone: Tensor) -> None:
    """Raises a Fault if an output depends on other rows, on dead agents or on earlier calls.

    `alone` is the network's output for the last row of the inputs, as a batch of one.
    """
    passes, inputs = dependence.passes, dependence.inputs
    if differ(outputs := passes(inputs), passes(inputs)):
        message = "the network gives other outputs for the same inputs, so it keeps a state"
        fix = "for a state, use `model.memory`; for noise, torch's own generator"
        raise Fault(MIXES_ROWS(message, help=fix, origin=passes.forward_line))
    # With equal rows, every agent is a neighbour of all others, and any change can move a maximum.
    first = (0, 0) if passes.is_team else 0
    equal_rows = {k: x if k == ALIVE else x[first].expand_as(x) for k, x in inputs.items()}
    alike = replace(dependence, inputs=equal_rows)
    for test in [dependence, alike] if passes(equal_rows).isfinite().all() else [dependence]:
        if problem := test.on_other_rows() or test.on_dead_agents():
            raise Fault(problem)
    if differ(outputs[-1:], alone, _BATCH_ROUNDING) and not passes.is_stochastic(inputs):
        message = "a row's outputs depend on its place along axis 0, or on that axis's size"
        fix = "a position's encoding, or a count, belongs to another axis"
        raise Fault(
            MIXES_ROWS(
                message, notes=passes.shape_notes(inputs), help=fix, origin=passes.forward_line
            )
        )


def check_determinism(acting: Dependence, *, has_ratio: bool) -> Iterator[Diagnostic]:
    """Yields warnings if a network is random, or uses batch statistics in training mode.

    With `has_ratio` (the loss has a probability ratio, as in PPO), random acting raises a Fault.
    """
    inputs, passes = acting.inputs, replace(acting.passes, learning=True)
    if acting.passes.is_stochastic(inputs):
        fix = "give `F.dropout` the argument `training=self.training`"
        if has_ratio:
            message = "the policy draws random numbers as it acts, so its ratio is never 1"
            raise Fault(replace(NOT_DETERMINISTIC(message, help=fix), severity="error"))
        message = "the network draws random numbers as it acts, so even its greedy action is random"
        yield NOT_DETERMINISTIC(message, help=fix)
    if differ(passes(inputs), passes(inputs)):
        return  # every training pass changes the network, as a spectral norm does
    if has_ratio and passes.is_stochastic(inputs):
        message = "dropout has no effect in this policy, which is updated in evaluation mode"
        yield NOT_DETERMINISTIC(message, help="set `dropout=0`, also in a transformer's layers")
    learning, fix = replace(acting, passes=passes), "use `nn.LayerNorm` or `nn.GroupNorm`"
    has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in passes.module.modules())
    if not has_batch_norm and (problem := learning.on_other_rows()):
        message = "in training mode, the network takes statistics of its batch"
        yield NOT_DETERMINISTIC(message, help=fix, origin=problem.origin)
    elif problem := learning.on_dead_agents():
        message = "as it learns, the network takes statistics that include dead agents"
        yield NOT_DETERMINISTIC(message, help=fix, origin=problem.origin)
