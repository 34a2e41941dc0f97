"""Converts between Specs and TorchRL's specs."""

from math import inf
from typing import Any, cast

import torch
from torchrl import data

from shapewright.backend.tensors import Tree, torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.shapes import DTYPES, Axis, DType, Spec, Specs, is_float
from shapewright.shapes.spec import compact_bound, unnamed


def composite(specs: Specs) -> data.Composite:
    """Returns the specs as a nested Composite, in which each group's agent axis is a batch axis."""
    built = {key: tensor_spec(spec) for key, spec in specs.items()}
    return Tree(specs).fold(built, lambda children, sizes: data.Composite(children, shape=sizes))


def tensor_spec(spec: Spec) -> data.TensorSpec:
    form: dict[str, Any] = {"shape": torch.Size(spec.shape), "dtype": torch_dtype(spec.dtype)}
    match spec.kind:
        case "categorical" if spec.start:
            return data.Bounded(spec.start, spec.start + spec.classes[0] - 1, **form)
        case "categorical":
            return data.Categorical(spec.classes[0], **form)
        case "multi_categorical":
            return data.MultiCategorical(spec.classes, remove_singleton=False, **form)
        case "one_hot":
            return data.OneHot(spec.classes[0], **form)
        case "multi_one_hot":
            return data.MultiOneHot(spec.classes, **form)
        case "binary" if spec.features:
            return data.Binary(**form)
        case "binary":
            return data.Categorical(2, **form)
    if spec.low is None and spec.high is None:
        return data.Unbounded(**form)
    limits = DTYPES[spec.dtype]
    lowest, highest = (-inf, inf) if is_float(spec.dtype) else (limits.lowest, limits.highest)
    low, high = (
        torch.tensor(default if bound is None else bound, dtype=form["dtype"]).expand(spec.shape)
        for bound, default in ((spec.low, lowest), (spec.high, highest))
    )
    return data.Bounded(low, high, **form)


def from_torchrl(leaf: data.TensorSpec, batch: tuple[Axis, ...], key: str, leading: int) -> Spec:
    """Converts the TorchRL spec of `key` to a Spec. `batch` replaces its first `leading` axes."""
    dtype = cast(DType, str(leaf.dtype).removeprefix("torch."))
    if dtype not in DTYPES or -1 in leaf.shape:
        message = f"`{key}` is a {type(leaf).__name__} of {dtype} {list(leaf.shape)}"
        raise Fault(CANNOT_BUILD(f"{message}, not numbers of a fixed shape and a common dtype"))
    features = unnamed(leaf.shape[leading:])
    # Subclasses are tested before their base classes.
    if isinstance(leaf, data.MultiOneHot):
        return Spec("multi_one_hot", dtype, features, batch, tuple(map(int, leaf.nvec)))
    if isinstance(leaf, data.OneHot):
        return Spec("one_hot", dtype, features, batch, (int(leaf.n),))
    if isinstance(leaf, data.MultiCategorical):
        classes = leaf.nvec.reshape(-1, leaf.nvec.shape[-1])[0]
        return Spec("multi_categorical", dtype, features, batch, tuple(classes.tolist()))
    if isinstance(leaf, data.Binary):
        return Spec("binary", dtype, features, batch)
    if isinstance(leaf, data.Categorical):
        return Spec("categorical", dtype, features, batch, (int(leaf.n),))
    if not isinstance(leaf, data.Bounded):
        return Spec("continuous", dtype, features, batch)
    last = features[-1].size if features else 1
    low = compact_bound(leaf.low.expand(leaf.shape).reshape(-1, last).amax(0).tolist())
    high = compact_bound(leaf.high.expand(leaf.shape).reshape(-1, last).amin(0).tolist())
    return Spec("continuous", dtype, features, batch, low=low, high=high)
