"""Tensors by dotted key, and the TensorDicts whose batch axes their specs name."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from shapewright.shapes import AGENT, DType, Specs
from shapewright.shapes.keys import NEXT, group_of, under

Values = dict[str, Any]
"""By dotted key: arrays on the CPU, and tensors on another device."""
Leaf = TypeVar("Leaf")
Node = TypeVar("Node")


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype)
    return found


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def dotted(key: str | tuple[str, ...]) -> str:
    return key if isinstance(key, str) else ".".join(key)


def leaves(data: TensorDictBase) -> dict[str, Tensor]:
    found: Any = data.items(include_nested=True, leaves_only=True)
    return {dotted(key): tensor for key, tensor in found}


def values_of(data: TensorDictBase) -> Values:
    return {key: quick_view(tensor) for key, tensor in leaves(data).items()}


def as_numpy(value: Any) -> Any:
    """Tensors as arrays, also inside mappings and TensorDicts."""
    if isinstance(value, Mapping | TensorDictBase):
        return {name: as_numpy(item) for name, item in value.items()}
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def quick_view(values: Any) -> Any:
    """Returns a CPU tensor as an array over its memory, which is quicker to index and to add to."""
    return values.numpy(force=True) if isinstance(values, Tensor) and values.is_cpu else values


def cloned(state: Any) -> Any:
    """Returns nested dicts with copies of their tensors, several times faster than `deepcopy`."""
    if isinstance(state, dict):
        return {name: cloned(item) for name, item in state.items()}
    return state.clone() if isinstance(state, Tensor) else deepcopy(state)


def envs_to_reset(data: TensorDictBase | None) -> Tensor | slice:
    """Indexes the envs that a call of `_reset` is for."""
    chosen = None if data is None else data.get("_reset", None)
    return slice(None) if chosen is None else chosen[:, 0]


def discard(data: Any, key: str) -> None:
    """Removes a leaf from a TensorDict or a Composite, and the nodes that it leaves empty."""
    name, _, rest = key.partition(".")
    if name not in data.keys():  # noqa: SIM118 - a Composite's `in` tests values
        return
    if rest and hasattr(data[name], "keys"):
        discard(data[name], rest)
        if list(data[name].keys()):
            return
    elif rest:
        return
    del data[name]


class Tree:
    """How keys nest. Within a group, `agent` is a batch axis of the nodes too, as in TorchRL."""

    def __init__(self, specs: Specs, depth: int = 0) -> None:
        self._leaves: dict[str, str] = {}
        inner: dict[str, dict[str, Any]] = {}
        for key, spec in specs.items():
            name, *rest = key.split(".")[depth:]
            if rest:
                inner.setdefault(name, {})[key] = spec
            else:
                self._leaves[name] = key
        self._nodes = {name: Tree(own, depth + 1) for name, own in inner.items()}
        key, spec = next(iter(specs.items()))
        is_in_group = depth > under(key, NEXT)
        self._sizes = torch.Size(a.size for a in spec.batch if is_in_group or a.name != AGENT)

    def fold(
        self, values: Mapping[str, Leaf], node: Callable[[dict[str, Any], torch.Size], Node]
    ) -> Node:
        """Calls `node` with the children and the batch sizes of each node, innermost first."""
        children: dict[str, Any] = {name: values[key] for name, key in self._leaves.items()}
        for name, tree in self._nodes.items():
            children[name] = tree.fold(values, node)
        return node(children, self._sizes)


def nest(
    tensors: Mapping[str, Tensor], tree: Tree, device: torch.device | None = None
) -> TensorDict:
    """Returns tensors that are known to fit as a TensorDict, which need not check them again."""
    return tree.fold(tensors, partial(TensorDict._new_unsafe, device=device, nested=False))


class Nesting:
    """Nests values of any keys, also of those that the Plan does not have, as `specs` nest."""

    def __init__(self, specs: Specs, device: torch.device | None) -> None:
        self._device = device
        self._like = {group_of(key): spec for key, spec in specs.items()}
        self._trees: dict[tuple[str, ...], Tree] = {}

    def __call__(self, values: Mapping[str, Any]) -> TensorDict:
        if (tree := self._trees.get(keys := tuple(values))) is None:
            like = {key: self._like.get(group_of(key), self._like[None]) for key in keys}
            tree = self._trees[keys] = Tree(like)
        tensors = {
            key: value if isinstance(value, Tensor) else torch.from_numpy(value)
            for key, value in values.items()
        }
        return nest(tensors, tree, self._device)
