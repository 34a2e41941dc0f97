"""Compares a live env's agents and spaces with the Plan, at start-up."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import Fault, Size, listing
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.runtime.env.simulator import Simulator
from shapewright.shapes import Axis, Spec, Specs, is_float
from shapewright.shapes.rearranging import value_range
from shapewright.shapes.spec import Bound

Array = NDArray[Any]


class Seat(NamedTuple):
    """Where an agent is in the tensors."""

    group: str
    place: int


def seat_agents(
    agents: Sequence[str],
    patterns: Mapping[str, Sequence[str]],
    roster: Mapping[str, Axis],
    miscounted: Callable[[str, int], object],
) -> dict[str, Seat]:
    """Gives each agent to the one group whose pattern it matches."""
    members: dict[str, list[str]] = {group: [] for group in roster}
    for agent in agents:
        groups = [g for g in roster if any(fnmatchcase(str(agent), glob) for glob in patterns[g])]
        if len(groups) != 1:
            owners = listing(groups) if groups else "no group"
            message = f"the env's agent `{agent}` belongs to {owners}"
            fix = "each agent must match one pattern in `env.groups`, of a group that has agents"
            notes = [f"the env's agents are {_some(agents)}"]
            raise Fault(ENV_DIFFERS(message, "env.groups", notes=notes, help=fix))
        members[groups[0]].append(agent)
    for group, axis in roster.items():
        if (count := len(members[group])) != axis.size:
            miscounted(group, count)
            raise Fault(
                ENV_DIFFERS(
                    f"`{group}` is declared with {axis}, but the env has {count}",
                    f"agents.{group}",
                    sizes=[Size(str(axis), f"agents.{group}")],
                    notes=[f"the env's agents are {_some(agents)}"],
                    help="mend the count or `env.groups`, or pass the count on in `env.args`",
                )
            )
    return {a: Seat(group, place) for group, own in members.items() for place, a in enumerate(own)}


def compare_spaces(simulator: Simulator, seats: Mapping[str, Seat], specs: Specs) -> None:
    """The dtype of an observation is left to the values, since spaces so often misstate it."""
    for agent, (group, _) in seats.items():
        for name, live in simulator.spaces(agent).items():
            key = f"{group}.{name}"
            if key not in specs:
                message = f"`{agent}` has `{name}`, which is not declared"
                fix = f"declare it: `{as_yaml(live)}`"
                raise Fault(ENV_DIFFERS(message, f"specs.{key}", help=fix))
            fits = _takes if name == "action" else _shows
            if not fits(live, specs[key]):
                raise Fault(
                    ENV_DIFFERS(
                        f"`{key}` is declared as {as_yaml(specs[key])}, "
                        f"but the space of `{agent}` is {as_yaml(live)}",
                        f"specs.{key}",
                        sizes=specs[key].over().sizes,
                        help="declare what the env has; agents that differ need their own groups",
                    )
                )


def _shows(live: Spec, declared: Spec) -> bool:
    if live.feature_shape != declared.feature_shape:
        return False
    if live.is_index and declared.kind != "binary":
        return declared.is_index and (live.choices, live.start) == (
            declared.choices,
            declared.start,
        )
    return True


def _takes(live: Spec, declared: Spec) -> bool:
    """Whether every declared action is, or can be encoded as, one that the space contains."""
    if live.choices:
        same_start = live.start == declared.start or not (live.is_index and declared.is_index)
        return live.choices == declared.choices and same_start
    if live.feature_shape != declared.feature_shape:
        return False
    low: Bound
    high: Bound
    if declared.kind != "continuous":
        low, high = value_range(declared)
    elif live.kind == "continuous" and is_float(live.dtype):
        low, high = declared.low, declared.high
    else:
        return False

    def rounded(bound: Bound, unset: float) -> Array:
        return np.asarray(unset if bound is None else bound, np.float32)

    lowest, highest = (0, 1) if live.kind == "binary" else (live.low, live.high)
    above = rounded(low, -inf) >= rounded(lowest, -inf)
    return bool(above.all() and (rounded(high, inf) <= rounded(highest, inf)).all())


def encoder(declared: Spec, live: Spec) -> Callable[[Array], Array]:
    """Turns one agent's action from its declared form into the form that the env takes."""
    if declared.kind == "continuous":
        # The declared bounds fit within the space only up to rounding.
        low, high = (
            None if b is None else np.asarray(b, live.dtype) for b in (live.low, live.high)
        )
        return lambda action: np.asarray(np.clip(np.array(action, live.dtype), low, high))
    if declared.is_index == live.is_index or not live.choices:
        return lambda action: np.array(action, live.dtype).reshape(live.feature_shape)
    offsets = np.cumsum([0, *live.choices[:-1]])

    def as_index(action: Array) -> Array:
        indices: Array = np.flatnonzero(action) - offsets + live.start
        return indices.astype(live.dtype).reshape(live.feature_shape)

    def as_one_hot(action: Array) -> Array:
        hot = np.zeros(live.width, live.dtype)
        hot[offsets + np.ravel(action).astype(np.int64) - declared.start] = 1
        return hot.reshape(live.feature_shape)

    return as_index if live.is_index else as_one_hot


def as_yaml(spec: Spec) -> str:
    """One agent's spec as a config would declare it."""
    options: dict[str, object] = {"kind": spec.kind}
    if spec.kind == "categorical":
        options |= {"n": spec.classes[0], "start": spec.start or None}
    if spec.kind.startswith("multi_"):
        options["nvec"] = list(spec.classes)
    elif spec.features or spec.kind != "categorical":
        options["shape"] = list(spec.feature_shape)
    if spec.kind == "continuous":
        options |= {"dtype": spec.dtype, "low": _number(spec.low), "high": _number(spec.high)}
    return f"{{{', '.join(f'{k}: {v}' for k, v in options.items() if v is not None)}}}"


def _number(bound: Bound) -> str | None:
    if isinstance(bound, tuple):
        return f"[{', '.join(str(_number(each)) for each in bound)}]"
    return None if bound is None else f"{bound:.9g}".replace("inf", ".inf")


def _some(agents: Sequence[str]) -> str:
    return listing(agents) if len(agents) <= 8 else f"{listing(agents[:8], 'and')}, and more"
