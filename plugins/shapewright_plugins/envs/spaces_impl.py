"""Gymnasium's spaces as specs, and the usual ways of passing an action mask."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.shapes import DType, Spec
from shapewright.shapes.axis import unnamed
from shapewright.shapes.spec import compact_bound

_MASK = "action_mask"


def described(observation: spaces.Space[Any], action: spaces.Space[Any]) -> dict[str, Spec]:
    """One agent's spaces, under the keys that a config declares them by."""
    parts = seen(observation.spaces if isinstance(observation, spaces.Dict) else observation)
    found: dict[str, Spec] = {}
    for name, space in parts.items():
        found |= _leaves(name, space)
    return found | {"action": _spec("action", action)}


def seen(observation: Any, info: Any = None) -> dict[str, Any]:
    """Splits off the mask, which lies in a Dict observation or else in `info`."""
    if isinstance(observation, Mapping) and _MASK in observation:
        rest = {name: value for name, value in observation.items() if name != _MASK}
        only = rest["observation"] if list(rest) == ["observation"] else rest
        return {"observation": only, _MASK: observation[_MASK]}
    if isinstance(info, Mapping) and _MASK in info:
        return {"observation": observation, _MASK: info[_MASK]}
    return {"observation": observation}


def as_given(action: np.ndarray[Any, Any], space: spaces.Space[Any]) -> Any:
    """Envs index lists and dicts with a Discrete action, which an array cannot do."""
    return int(action) if isinstance(space, spaces.Discrete) else action


def _leaves(key: str, space: Any) -> dict[str, Spec]:
    if isinstance(space, Mapping | spaces.Tuple):
        items = space.items() if isinstance(space, Mapping) else enumerate(space.spaces)
        return {k: spec for name, own in items for k, spec in _leaves(f"{key}.{name}", own).items()}
    return {key: _spec(key, space)}


def _spec(key: str, space: Any) -> Spec:
    dtype, features = cast(DType, str(space.dtype)), unnamed(space.shape or ())
    last = features[-1].size if features else 1
    match space:
        case spaces.Discrete():
            return Spec("categorical", dtype, classes=(int(space.n),), start=int(space.start))
        case spaces.MultiBinary():
            return Spec("binary", dtype, features)
        case spaces.MultiDiscrete() if len(np.unique(space.start)) == 1:
            rows = np.unique(space.nvec.reshape(-1, last), axis=0)
            if len(rows) == 1:
                classes, start = tuple(rows[0].tolist()), int(space.start.flat[0])
                return Spec("multi_categorical", dtype, features, (), classes, start)
        case spaces.Box():
            # The tightest bounds, so that what lies within them lies in the space.
            low = compact_bound(space.low.reshape(-1, last).max(0).tolist())
            high = compact_bound(space.high.reshape(-1, last).min(0).tolist())
            return Spec("continuous", dtype, features, low=low, high=high)
    message = f"the env's `{key}` is a {type(space).__name__} space that no spec can declare"
    fix = "choose other `env.args`, or wrap the env so that its spaces have fixed numeric shapes"
    raise Fault(ENV_DIFFERS(message, "env.args", help=fix))
