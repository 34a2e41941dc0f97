"""Tests that a recurrent network reads and writes its state, and that gradients pass through it."""

from dataclasses import replace

import torch
from torch import Tensor

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import BROKEN_MEMORY
from shapewright.learning.trial.passes import Inputs, Passes, differ

_EPISODE_STEPS = 200


def refuse_broken_memory(variants: list[Passes], inputs: Inputs, others: Inputs) -> None:
    """Raises a Fault if the state is useless or unstable. `variants` differ in their weights.

    A test fails only if it does so for all the variants, since a unit may happen to be inactive.
    """
    passes, width = variants[0], variants[0].network.memory
    key = [*passes.network.inputs][-1]
    other_state = {**inputs, key: others[key]}
    other_obs = {**inputs, **{name: others[name] for name in [*passes.network.inputs][:-1]}}
    outputs, state = slice(None, -width), slice(-width, None)

    def depends(part: slice, changed: Inputs) -> bool:
        return any(differ(v(inputs)[..., part], v(changed)[..., part]) for v in variants)

    def has_gradient(part: slice, *, to_state: bool) -> bool:
        return any(_has_gradient(v, others, part, key if to_state else None) for v in variants)

    is_trained = any(differ(passes(inputs)[..., state], v(inputs)[..., state]) for v in variants)
    if not depends(outputs, other_state):
        message = "the outputs do not depend on `memory`, so nothing is remembered"
    elif not (is_trained or depends(state, other_obs)):
        message = "the next `memory` depends on no input, so nothing is remembered"
    elif not has_gradient(outputs, to_state=True):
        message = "`memory` is detached, so no gradient reaches earlier steps"
    elif is_trained and not has_gradient(state, to_state=False):
        message = "the next `memory` is detached, so no gradient reaches earlier steps"
    elif step := _first_overflow(passes, others, key):
        message = f"from zeros, `memory` is no longer finite after step {step}"
    else:
        return
    raise Fault(BROKEN_MEMORY(message, origin=passes.forward_line))


def _has_gradient(passes: Passes, inputs: Inputs, part: slice, key: str | None) -> bool:
    """Returns whether a part of the result has a gradient for the input `key`, or for a weight."""
    sources: list[Tensor] = [
        weight for weight in passes.module.parameters() if weight.requires_grad
    ]
    if key:
        sources = [inputs[key].clone().requires_grad_()]
        inputs = {**inputs, key: sources[0]}
    result: Tensor = replace(passes, learning=True)(inputs)[..., part]
    if not result.requires_grad:
        return False
    gradients = torch.autograd.grad(result, sources, torch.randn_like(result), allow_unused=True)
    return any(gradient is not None and bool(gradient.to_dense().any()) for gradient in gradients)


def _first_overflow(passes: Passes, inputs: Inputs, key: str) -> int | None:
    state = torch.zeros_like(inputs[key])
    for step in range(1, _EPISODE_STEPS + 1):
        if not (result := passes({**inputs, key: state})).isfinite().all():
            return step
        state = result[..., -passes.network.memory :]
    return None
