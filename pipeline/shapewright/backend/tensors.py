"""Converts between flat dicts of arrays or tensors, with dotted keys, and nested TensorDicts."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, from_numpy

from shapewright.shapes import AGENT, DType, Specs
from shapewright.shapes.keys import NEXT, group_of, under

Values = dict[str, Any]
"""Arrays or tensors, by dotted key, such as `archers.observation`."""
Key = TypeVar("Key")
Leaf = TypeVar("Leaf")
Node = TypeVar("Node")


def torch_dtype(dtype: DType) -> torch.dtype:
    """Returns the torch dtype of a spec's dtype name: `torch.float32` for "float32"."""
    result: torch.dtype = getattr(torch, dtype)
    return result


def dtype_name(tensor: Tensor | np.ndarray) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def dotted(key: str | tuple[str, ...]) -> str:
    """Returns a TensorDict key in dotted form: "archers.reward" for `("archers", "reward")`."""
    return key if isinstance(key, str) else ".".join(key)


def leaves(data: TensorDictBase) -> dict[str, Tensor]:
    """Returns all tensors of a TensorDict by dotted key."""
    result: Any = data.items(include_nested=True, leaves_only=True)
    return {dotted(key): tensor for key, tensor in result}


def as_numpy(value: Any) -> Any:
    """Converts tensors to arrays, also inside mappings and TensorDicts."""
    if isinstance(value, Mapping | TensorDictBase):
        return {name: as_numpy(item) for name, item in value.items()}
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def quick_view(values: Any) -> Any:
    """Returns a CPU tensor as a numpy view, which is faster to index. Other values pass through."""
    if isinstance(values, Tensor) and values.is_cpu:
        return (values.detach() if values.requires_grad else values).numpy()
    return values


def cloned(state: Any) -> Any:
    """Returns nested dicts with copies of their tensors, several times faster than `deepcopy`."""
    if isinstance(state, dict):
        return {name: cloned(item) for name, item in state.items()}
    return state.clone() if isinstance(state, Tensor) else deepcopy(state)


def where_envs(env_mask: Any, new: Values, old: Values) -> Values:
    """Returns each key's rows from `new` where the `[env]` mask is True, and else from `old`."""

    def select(new: Any, old: Any) -> Any:
        mask = env_mask.reshape(-1, *[1] * (new.ndim - 1))
        if all(isinstance(array, np.ndarray) for array in (mask, new, old)):
            return np.where(mask, new, old)
        new = torch.as_tensor(new)
        return torch.where(torch.as_tensor(mask, device=new.device), new, torch.as_tensor(old))

    return {key: select(value, old.get(key, value)) for key, value in new.items()}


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
    """The layout of a nested TensorDict: its keys, and the batch size of each sub-TensorDict."""

    def __init__(self, specs: Specs, depth: int = 0) -> None:
        self._leaves: dict[str, str] = {}
        inner: dict[str, dict[str, Any]] = {}
        for key, spec in specs.items():
            name, *rest = key.split(".")[depth:]
            if rest:
                inner.setdefault(name, {})[key] = spec
            else:
                self._leaves[name] = key
        self._nodes = {name: Tree(keys, depth + 1) for name, keys in inner.items()}
        key, spec = next(iter(specs.items()))
        is_in_group = depth > under(key, NEXT)
        self._sizes = torch.Size(a.size for a in spec.batch if is_in_group or a.name != AGENT)

    def fold(
        self, values: Mapping[str, Leaf], node: Callable[[dict[str, Any], torch.Size], Node]
    ) -> Node:
        """Nests flat `values`, building each level as `node(children by name, batch size)`."""
        children: dict[str, Any] = {name: values[key] for name, key in self._leaves.items()}
        for name, tree in self._nodes.items():
            children[name] = tree.fold(values, node)
        return node(children, self._sizes)


def nest(
    tensors: Mapping[str, Tensor], tree: Tree, device: torch.device | None = None
) -> TensorDict:
    """Nests tensors with dotted keys into a TensorDict laid out as `tree`. Shapes are unchecked."""
    return tree.fold(tensors, partial(TensorDict._new_unsafe, device=device, nested=False))


class TreeCache(Generic[Key]):
    """Caches TensorDict layouts, such as one for each minibatch size. `specs_of` gives the specs.

    Unlike a dict in a buffer or a learner, it can grow without making a graph be traced again.
    """

    def __init__(self, specs_of: Callable[[Key], Specs]) -> None:
        self._specs_of = specs_of
        self._trees: dict[Key, Tree] = {}

    def __call__(self, key: Key) -> Tree:
        if (tree := self._trees.get(key)) is None:
            tree = self._trees[key] = Tree(self._specs_of(key))
        return tree


class Nesting:
    """A callable that nests arrays with dotted keys into a TensorDict, batched like `specs`."""

    def __init__(self, specs: Specs, device: torch.device | None) -> None:
        self._device = device
        self._like = {group_of(key): spec for key, spec in specs.items()}
        self._tree = TreeCache(self._specs_of)

    def __call__(self, values: Mapping[str, Any]) -> TensorDict:
        tensors = {k: from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}
        return nest(tensors, self._tree(tuple(values)), self._device)

    def any_rows(self, values: Mapping[str, Any]) -> TensorDict:
        """Nests flat `values` into a TensorDict. Axis 0 may have any size, unlike in the specs."""
        tensors = {key: torch.as_tensor(value) for key, value in values.items()}
        rows = next(iter(tensors.values())).shape[0]

        def node(children: dict[Any, Any], sizes: torch.Size) -> TensorDict:
            size = torch.Size([rows, *sizes[1:]])
            return TensorDict._new_unsafe(children, size, device=self._device, nested=False)

        return self._tree(tuple(values)).fold(tensors, node)

    def _specs_of(self, keys: tuple[str, ...]) -> Specs:
        return {key: self._like.get(group_of(key), self._like[None]) for key in keys}
