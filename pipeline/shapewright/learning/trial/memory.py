"""Tests that a recurrent network reads and writes its state, and that gradients pass through it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import BROKEN_MEMORY
from shapewright.learning.trial.passes import Inputs, Passes, differ

_EPISODE_STEPS, _PARTS = 200, 4


def refuse_broken_memory(variants: list[Passes], inputs: Inputs, others: Inputs) -> None:
    """Raises a Fault if the state is useless or unstable. `variants` differ in their weights.

    A test fails only if it does so for all the variants, since a unit may happen to be inactive.
    """
    passes, (*observed, key) = variants[0], variants[0].network.inputs
    state = slice(start := passes.network.width - passes.network.memory, None)

    # Large observations can saturate every gate, so the first two tests also try small ones.
    small = {**inputs, **{name: _shrunk(inputs[name]) for name in observed}}

    def depends(part: slice, changed: Inputs, bases: Sequence[Inputs] = (inputs,)) -> bool:
        return any(
            differ(v(base)[..., part], v({**base, **changed})[..., part])
            for base in bases
            for v in variants
        )

    def is_trained(part: slice) -> bool:
        """Returns whether a part of the result varies smoothly with the weights."""
        results = torch.stack([variant(others)[:-1, ..., part] for variant in variants])
        distinct = results.sort(0).values.diff(dim=0).ne(0).sum(0)
        return bool((distinct > len(variants) / 2).any())

    other_observations = {name: others[name] for name in observed}
    if not depends(slice(start), {key: others[key]}, (inputs, small)):
        message = "the outputs do not depend on `memory`, so nothing is remembered"
    elif not (is_trained(state) or depends(state, other_observations, (inputs, small))):
        message = "the next `memory` depends on no input, so nothing is remembered"
    elif step := _first_overflow(passes, others, key):
        message = f"from zeros, `memory` is no longer finite after step {step}"
    else:
        for units in torch.arange(passes.network.memory).chunk(_PARTS):  # such as an LSTM's cell
            part, changed = slice(start + units[0], start + units[-1] + 1), inputs[key].clone()
            changed[..., units] = others[key][..., units]
            if is_trained(part) and depends(slice(None), {key: changed}):
                _refuse_detached(variants, others, part, units)
        return
    raise Fault(BROKEN_MEMORY(message, origin=passes.forward_line))


def _shrunk(tensor: Tensor) -> Tensor:
    return tensor / tensor.abs().max().clamp(min=1) if tensor.is_floating_point() else tensor


def _refuse_detached(variants: list[Passes], inputs: Inputs, part: slice, units: Tensor) -> None:
    """Raises a Fault unless gradients enter the state's `units`, and leave them as `part`."""
    key, enters, leaves = [*variants[0].network.inputs][-1], False, False
    for passes in variants:
        state = inputs[key].clone().requires_grad_()
        result = replace(passes, learning=True)({**inputs, key: state})
        weights = [weight for weight in passes.module.parameters() if weight.requires_grad]
        enters |= any(gradient[..., units].any() for gradient in _gradients(result, [state]))
        leaves |= any(gradient.any() for gradient in _gradients(result[..., part], weights))
        if enters and leaves:
            return
    message = f"{'the next' if enters else 'the given'} `memory` is detached at unit {units[0]}"
    note = "so no gradient reaches earlier steps"
    raise Fault(BROKEN_MEMORY(message, notes=[note], origin=variants[0].forward_line))


def _gradients(result: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
    if not result.requires_grad:
        return []
    direction = torch.randn_like(result)
    gradients = torch.autograd.grad(
        result, sources, direction, retain_graph=True, allow_unused=True
    )
    return [gradient.to_dense() for gradient in gradients if gradient is not None]


def _first_overflow(passes: Passes, inputs: Inputs, key: str) -> int | None:
    state = torch.zeros_like(inputs[key])
    for step in range(1, _EPISODE_STEPS + 1):
        if not (result := passes({**inputs, key: state})).isfinite().all():
            return step
        state = result[..., -passes.network.memory :]
    return None
