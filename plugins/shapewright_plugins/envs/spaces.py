"""Gymnasium's spaces as specs, and the usual ways of passing an action mask."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.simulator import NativeSpace
from shapewright.envs.values import MAPPINGS
from shapewright.shapes import DTYPES, Spec
from shapewright.shapes.axis import unnamed
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.spec import compact_bound

_MASK = "action_mask"


class AgentSpaces:
    """One agent's spaces. A MultiDiscrete counts from 0 on this side, whatever its `start`."""

    def __init__(self, observation: Any, action: Any, *, keeps_mask_leaf: bool = False) -> None:
        self._action = action
        whole = dict(observation) if isinstance(observation, spaces.Dict) else observation
        parts = _split(whole)
        if _MASK in parts:
            parts[_MASK] = _joined(parts[_MASK])
            is_deeper = _MASK in (_children(parts["observation"]) or ())
            is_plain = keeps_mask_leaf and not is_deeper
            keeps_mask_leaf = is_plain or not _can_mask(parts[_MASK], action)
        self._keeps_mask_leaf = keeps_mask_leaf
        parts = {"observation": whole} if keeps_mask_leaf else parts
        self._leaves = {
            k: s for name, part in parts.items() for k, s in _leaves(name, part).items()
        }
        self._recoded = observation if any(map(_is_recoded, self._leaves.values())) else None

    def specs(self) -> dict[str, Spec]:
        """By the keys that a config declares them under."""
        named = {**self._leaves, "action": _flat_if_uneven(self._action)}
        return {key: _spec(key, space) for key, space in named.items()}

    def native(self) -> dict[str, NativeSpace]:
        """The action's space, and each observation space whose values `seen` converts."""
        recoded = {key: space for key, space in self._leaves.items() if _is_recoded(space)}
        return {key: _native(space) for key, space in {**recoded, "action": self._action}.items()}

    def seen(self, observation: Any, info: Any = None) -> dict[str, Any]:
        """Splits off the mask, which lies in a Dict observation or else in `info`."""
        if self._recoded is not None:
            observation = _from_zero(observation, self._recoded)
        parts = _split(observation)
        if self._keeps_mask_leaf:
            parts["observation"] = observation
        return (
            {_MASK: info[_MASK], **parts} if isinstance(info, MAPPINGS) and _MASK in info else parts
        )

    def sent(self, action: np.ndarray[Any, Any]) -> Any:
        space = self._action
        if isinstance(space, spaces.Discrete):
            return int(action)  # envs index lists and dicts with it, which an array cannot do
        sent = action.reshape(space.shape) + space.start if _is_recoded(space) else action
        sent = sent.reshape(space.shape)
        return sent.astype(space.dtype, copy=False)


def _split(observation: Any) -> dict[str, Any]:
    if not isinstance(observation, MAPPINGS) or _MASK not in observation:
        return {"observation": observation}
    rest = {name: value for name, value in observation.items() if name != _MASK}
    only = rest["observation"] if list(rest) == ["observation"] else rest
    return {"observation": only, _MASK: observation[_MASK]}


def _joined(mask: Any) -> Any:
    """Returns one space for a mask that has a part for each choice."""
    if not isinstance(mask, spaces.Tuple):
        return mask
    return spaces.MultiBinary(sum(prod(each.shape) for each in _leaves(_MASK, mask).values()))


def _can_mask(mask: Any, action: Any) -> bool:
    """Whether a leaf is other than a nested observation, beside an action that is a choice."""
    is_continuous = isinstance(action, spaces.Box) and np.dtype(action.dtype).kind == "f"
    return not isinstance(mask, spaces.Dict) and not is_continuous


def _children(space: Any) -> dict[Any, Any] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.items()) if isinstance(space, Mapping) else None


def _leaves(key: str, space: Any) -> dict[str, Any]:
    if (children := _children(space)) is None:
        return {key: space}
    return {
        k: s for name, own in children.items() for k, s in _leaves(f"{key}.{name}", own).items()
    }


def _is_grid(space: Any) -> bool:
    """A MultiDiscrete of several axes is one only if all its choices are alike. Else it is flat."""
    return bool(space.nvec.ndim != 1 and len(np.unique(space.nvec)) == 1)


def _is_recoded(space: Any) -> bool:
    if not isinstance(space, spaces.MultiDiscrete):
        return False
    return bool(space.start.any() or (space.nvec.ndim != 1 and not _is_grid(space)))


def _flat_if_uneven(space: Any) -> Any:
    """A spec's bounds vary along its last axis only, so an action with others is flat."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return space
    rows = [bound.reshape(-1, space.shape[-1]) for bound in (space.low, space.high)]
    return space if all((each == each[0]).all() for each in rows) else spaces.flatten_space(space)


def _from_zero(value: Any, space: Any) -> Any:
    """A value that does not fit its space is left as it is, to be refused as it is."""
    children = _children(space)
    if children and isinstance(value, Mapping | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {str(name): _from_zero(item, children.get(name)) for name, item in items}
    if _is_recoded(space) and np.shape(value) == space.shape:
        return (value - space.start).reshape(space.shape if _is_grid(space) else -1)
    return value


def _native(space: Any) -> NativeSpace:
    dtype = np.int64 if isinstance(space, spaces.Discrete) else space.dtype  # sent as an `int`
    start = space.start if _is_recoded(space) else np.zeros(space.shape, dtype)
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else None
    return NativeSpace(start, bounds, partial(_from_zero, space=space))


def _spec(key: str, space: Any) -> Spec:
    dtype = declarable(str(getattr(space, "dtype", None)))
    features = unnamed(getattr(space, "shape", None) or ())
    match space if dtype in DTYPES else None:
        case spaces.Discrete():
            return Spec("categorical", dtype, classes=(int(space.n),), start=int(space.start))
        case spaces.MultiBinary():
            return Spec("binary", dtype, features)
        case spaces.MultiDiscrete() if _is_grid(space):
            return Spec("categorical", dtype, features, classes=(int(space.nvec.flat[0]),))
        case spaces.MultiDiscrete():
            classes = tuple(space.nvec.ravel().tolist())
            return Spec("multi_categorical", dtype, unnamed([len(classes)]), classes=classes)
        case spaces.Box():
            last = features[-1].size if features else 1
            low = compact_bound(space.low.reshape(-1, last).min(0).astype(float).tolist())
            high = compact_bound(space.high.reshape(-1, last).max(0).astype(float).tolist())
            return Spec("continuous", dtype, features, low=low, high=high)
    kind = type(space).__name__ + (f" {dtype}" if isinstance(space, spaces.Box) else "")
    message = f"the env's `{key}` is a {kind} space, which no spec can declare"
    fix = "choose other `env.args`, or wrap the env so that it has numbers of a fixed shape there"
    raise Fault(ENV_DIFFERS(message, "env.args", help=fix))
