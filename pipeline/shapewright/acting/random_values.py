"""Random tensors that fit a spec, for testing a network without an env."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from shapewright.acting.distributions import action_head
from shapewright.backend.tensors import torch_dtype
from shapewright.shapes import Spec, is_float
from shapewright.shapes.spec import paired_bounds

_WIDEST, _USUAL = 1000, 4
"""A range wider than `_WIDEST` is narrowed to a width of `_USUAL`, as near to 0 as possible."""


def random_values(spec: Spec, leading: Sequence[int]) -> Tensor:
    """Returns random values within a spec's range, shaped `[*leading, *feature_shape]`."""
    if spec.kind != "continuous":
        head = action_head(spec.over())
        return head.action(head.random(leading))
    low, high = torch.tensor(paired_bounds(spec.low, spec.high), dtype=torch.float64).T
    if spec.dtype in ("uint8", "bool"):
        low, high = low.clamp(min=0), high.clamp(max=255 if spec.dtype == "uint8" else 1)
    near = torch.full_like(low, -_USUAL / 2).clamp(max=high - _USUAL).clamp(min=low)
    low, high = torch.where(
        high - low > _WIDEST, torch.stack([near, near + _USUAL]), torch.stack([low, high])
    )
    shape = (*leading, *spec.feature_shape)
    values: Tensor = (low + (high - low) * torch.rand(shape)).reshape(shape)
    return (values if is_float(spec.dtype) else values.round()).to(torch_dtype(spec.dtype))


def within_unit_range(spec: Spec) -> Spec:
    """Bounds an unbounded spec by 0 and 1, as many envs give only positive values."""
    is_unbounded = spec.kind == "continuous" and None in (spec.low, spec.high)
    return replace(spec, low=0, high=1) if is_unbounded else spec
