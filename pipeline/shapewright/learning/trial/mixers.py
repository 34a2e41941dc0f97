"""Tests that a mixer trains every agent, and values the greedy joint action highest."""

from dataclasses import replace

import torch
from torch import Tensor

from shapewright.acting.random_values import random_values
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_MONOTONIC, NOT_TRAINED
from shapewright.learning.trial.passes import Inputs, Passes

_ROWS, _SCALES, _ROUNDING = 128, (0.3, 3, 30), 1e-4


def refuse_broken_mixer(variants: list[Passes], inputs: Inputs) -> None:
    """Raises a Fault if a mixer ignores an agent or is not monotonic. `variants` differ in weights.

    A mixer's last three inputs are the Q-values, the actions and the mask.
    """
    passes = variants[0]
    *_, values_key, actions_key, alive_key = passes.network.inputs
    specs, agents = passes.network.inputs, passes.agents.size
    rows = torch.arange(_ROWS) % len(inputs[values_key])
    batch = {key: tensor[rows] for key, tensor in inputs.items()}
    batch[alive_key] |= torch.rand(_ROWS, 1) < 0.5  # in half of the rows, all are alive

    is_reached = torch.zeros(agents, dtype=torch.bool)
    for variant in variants:
        for scale in _SCALES:
            values = scale * torch.randn(batch[values_key].shape)
            greedy = {**batch, values_key: values, actions_key: values.argmax(-1)}
            is_reached |= _has_gradient(variant, greedy, values_key)
            deviates = torch.arange(agents) == torch.randint(agents, (_ROWS, 1))
            deviates |= torch.rand(_ROWS, 1) < 0.25
            other = torch.where(
                deviates, random_values(specs[actions_key], [_ROWS]), values.argmax(-1)
            )
            if passes.module.is_monotonic:
                _refuse_gain(variant, variant(greedy), variant({**greedy, actions_key: other}))
    if not is_reached.all():
        who = f"agent {int(is_reached.int().argmin())}" if is_reached.any() else "any agent"
        message = f"no gradient passes through the mixer to the Q-value of {who}"
        raise Fault(replace(NOT_TRAINED(message, origin=passes.forward_line), severity="error"))


def _has_gradient(passes: Passes, inputs: Inputs, key: str) -> Tensor:
    """Returns, for each agent, whether the team's value has a gradient for its Q-values."""
    values = inputs[key].clone().requires_grad_()
    if (mixed := replace(passes, learning=True)({**inputs, key: values})).requires_grad:
        torch.autograd.backward(mixed.sum(), inputs=[values])
    return (torch.zeros_like(values) if values.grad is None else values.grad).ne(0).any(2).any(0)


def _refuse_gain(passes: Passes, greedy: Tensor, other: Tensor) -> None:
    gains = (other - greedy).nan_to_num(0, 0, 0).flatten()
    if gains.max() > _ROUNDING * (1 + greedy.nan_to_num(0, 0, 0).abs().max()):
        best, worse = (float(totals.flatten()[gains.argmax()]) for totals in (greedy, other))
        message = "the team's value rises when an agent takes an action with a lower Q-value"
        note = (
            f"with random weights, it rises from {best:.4g} for the greedy actions to {worse:.4g}"
        )
        fix = (
            "weigh `chosen` by positive numbers that do not depend on it, and use increasing layers"
        )
        raise Fault(NOT_MONOTONIC(message, notes=[note], help=fix, origin=passes.forward_line))
