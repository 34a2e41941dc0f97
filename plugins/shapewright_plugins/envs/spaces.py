"""Converts Gymnasium spaces to specs, and separates action masks from observations."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.shapes import DTYPES, Spec
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.spec import compact_bound, unnamed
from shapewright.simulation import NativeSpace

MAPPINGS = (dict, Mapping)  # with `dict` first, `isinstance` mostly skips the slow abstract class
_MASK = "action_mask"


class AgentSpaces:
    """Converts one agent's Gymnasium spaces to specs, and its values to and from the specs' form.

    With `keeps_mask_leaf`, a Dict entry `action_mask` is an ordinary part of the observation.
    """

    def __init__(self, obs_space: Any, action_space: Any, *, keeps_mask_leaf: bool = False) -> None:
        self._action = action_space
        whole = dict(obs_space) if isinstance(obs_space, spaces.Dict) else obs_space
        parts = _split_mask(whole)
        if _MASK in parts:
            if isinstance(mask := parts[_MASK], spaces.Tuple):  # one part for each choice
                sizes = (prod(leaf.shape) for leaf in _leaves(_MASK, mask).values())
                parts[_MASK] = spaces.MultiBinary(sum(sizes))
            has_nested_mask = _MASK in (_children(parts["observation"]) or ())
            is_plain = keeps_mask_leaf and not has_nested_mask
            is_continuous = isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f"
            keeps_mask_leaf = is_plain or is_continuous or isinstance(mask, spaces.Dict)
        self._keeps_mask_leaf = keeps_mask_leaf
        self._leaves: dict[str, Any] = {}
        for name, part in ({"observation": whole} if keeps_mask_leaf else parts).items():
            self._leaves |= _leaves(name, part)
        self._recoded = obs_space if any(map(_is_recoded, self._leaves.values())) else None

    def specs(self) -> dict[str, Spec]:
        """Returns the specs by name: `observation[.NAME]`, `action` and any `action_mask`."""
        named = {**self._leaves, "action": _flat_if_uneven(self._action)}
        return {key: _spec(key, space) for key, space in named.items()}

    def native(self) -> dict[str, NativeSpace]:
        """Describes the env's own action space, and observation spaces that we flatten or shift."""
        recoded = {key: space for key, space in self._leaves.items() if _is_recoded(space)}
        return {key: _native(space) for key, space in {**recoded, "action": self._action}.items()}

    def read(self, obs: Any, info: Any = None) -> dict[str, Any]:
        """Returns `{"observation": ...}`, plus `action_mask` if a Dict `obs` or `info` has one."""
        if self._recoded is not None:
            obs = _recode(obs, self._recoded)
        parts = _split_mask(obs)
        if self._keeps_mask_leaf:
            parts["observation"] = obs
        if isinstance(info, MAPPINGS) and _MASK in info:
            return {_MASK: info[_MASK], **parts}
        return parts

    def to_env(self, action: NDArray[Any]) -> Any:
        """Converts an action from the form of its spec to the form of the env's space."""
        space = self._action
        if isinstance(space, spaces.Discrete):
            return int(action)  # envs index lists and dicts with it, which an array cannot do
        action = action.reshape(space.shape)
        if _is_recoded(space):
            action = action + space.start
        return action.astype(space.dtype, copy=False)


def _split_mask(obs: Any) -> dict[str, Any]:
    if not isinstance(obs, MAPPINGS) or _MASK not in obs:
        return {"observation": obs}
    rest = {name: value for name, value in obs.items() if name != _MASK}
    observation = rest["observation"] if list(rest) == ["observation"] else rest
    return {"observation": observation, _MASK: obs[_MASK]}


def _children(space: Any) -> dict[Any, Any] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.items()) if isinstance(space, Mapping) else None


def _leaves(key: str, space: Any) -> dict[str, Any]:
    if (children := _children(space)) is None:
        return {key: space}
    subtrees = (_leaves(f"{key}.{name}", child) for name, child in children.items())
    return {path: leaf for subtree in subtrees for path, leaf in subtree.items()}


def _is_grid(space: Any) -> bool:
    """Returns whether a MultiDiscrete is like a board: not 1-D, with equal classes per cell."""
    return bool(space.nvec.ndim != 1 and len(np.unique(space.nvec)) == 1)


def _is_recoded(space: Any) -> bool:
    """Returns whether `space` is a MultiDiscrete that its spec flattens or shifts to start at 0."""
    if not isinstance(space, spaces.MultiDiscrete):
        return False
    return bool(space.start.any() or (space.nvec.ndim != 1 and not _is_grid(space)))


def _flat_if_uneven(space: Any) -> Any:
    """Returns `space`, flattened if it is a Box whose bounds vary along any axis but the last."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return space
    bounds = [bound.reshape(-1, space.shape[-1]) for bound in (space.low, space.high)]
    return space if all((rows == rows[0]).all() for rows in bounds) else spaces.flatten_space(space)


def _recode(value: Any, space: Any) -> Any:
    """Shifts the MultiDiscrete parts of `value` to start at 0, and shapes them as their specs."""
    children = _children(space)
    if children and isinstance(value, Mapping | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {str(name): _recode(item, children.get(name)) for name, item in items}
    if _is_recoded(space) and np.shape(value) == space.shape:
        return (value - space.start).reshape(space.shape if _is_grid(space) else -1)
    return value


def _native(space: Any) -> NativeSpace:
    dtype = np.int64 if isinstance(space, spaces.Discrete) else space.dtype  # sent as an `int`
    start = space.start if _is_recoded(space) else np.zeros(space.shape, dtype)
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else None
    return NativeSpace(start, bounds, partial(_recode, space=space))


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
