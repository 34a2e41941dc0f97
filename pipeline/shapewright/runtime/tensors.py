"""Tensors by dotted key, and the TensorDicts whose batch axes their specs name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from shapewright.shapes import DType, Specs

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


class Tree:
    """How keys nest. A node has the batch axes that all its leaves share, as TorchRL expects."""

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
        shortest = min((spec.batch for spec in specs.values()), key=len, default=())
        self._sizes = tuple(axis.size for axis in shortest)

    def fold(
        self, values: Mapping[str, Leaf], node: Callable[[dict[str, Any], tuple[int, ...]], Node]
    ) -> Node:
        """Calls `node` with the children and the batch sizes of each node, innermost first."""
        children: dict[str, Any] = {name: values[key] for name, key in self._leaves.items()}
        children |= {name: tree.fold(values, node) for name, tree in self._nodes.items()}
        return node(children, self._sizes)


def nest(tensors: Mapping[str, Tensor], tree: Tree) -> TensorDict:
    return tree.fold(tensors, TensorDict)
