"""What one live env has: its groups, and the specs of what it really returns."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from shapewright.building import build
from shapewright.component import EnvAdapter, EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, ENV_DIFFERS, ENV_HABIT, MACHINE_LACKS
from shapewright.envs.agent_index import natural_groups, pattern_for
from shapewright.envs.making import WrongLibraryError
from shapewright.envs.simulator import BatchSimulator, Simulator, TimeStep
from shapewright.envs.values import Array, WrongValueError, as_array, flat_mask, pick
from shapewright.registry import components
from shapewright.shapes import Spec, is_float
from shapewright.shapes.axis import unnamed
from shapewright.shapes.bounds import without_huge_bounds
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import STATE, group_of, is_observation, nested
from shapewright.shapes.rearranging import value_range


@dataclass(frozen=True)
class Survey:
    """The groups and specs of one live env."""

    agents: dict[str, int]
    patterns: dict[str, str | list[str]]
    specs: dict[str, Spec]
    """Without batch axes, and with axes that have no names yet."""
    batch: int | None
    """How many envs it is, if it is a batch."""


def identified(source: EnvSource, library: str | None) -> tuple[str, EnvSource, Survey]:
    """Tries each installed adapter, with and without turns, until one takes the env."""
    refusals: dict[str, Fault] = {}
    for name, adapter in components(EnvAdapter).items():
        for turn_based in (False, True)[source.turn_based : 1 + adapter.has_turns]:
            if library not in (None, name) or (adapter.gives_arrays and not library):
                continue
            candidate = source.model_copy(update={"turn_based": turn_based})
            try:
                return name, candidate, surveyed(name, candidate)
            except Fault as fault:
                first = fault.diagnostics[0]
                lacks_library = (first.code, first.key) == (MACHINE_LACKS.id, "env.library")
                if not (isinstance(fault, WrongLibraryError) or lacks_library):
                    raise
                refusals.setdefault(name, fault)
    if len(refusals) == 1:
        raise next(iter(refusals.values()))
    notes = []
    for name, refusal in refusals.items():
        first = refusal.diagnostics[0]
        is_useful = first.help and first.help.startswith(("did you mean", "run `pip"))
        notes.append(f"{name}: {first.message}" + (f"; {first.help}" if is_useful else ""))
    raise Fault(CANNOT_BUILD(f"no library takes `{source.id or source.target}`", notes=notes))


def no_spaces() -> Diagnostic:
    """Says why an env that gives arrays cannot be probed."""
    fix = "declare its `specs` by hand; a run compares every value with them"
    return CANNOT_BUILD("an env that gives arrays has no spaces to probe", "env.library", help=fix)


def surveyed(library: str, source: EnvSource) -> Survey:
    adapter = components(EnvAdapter)[library]()
    if adapter.gives_arrays:
        raise Fault(no_spaces())
    simulator: Simulator = build(adapter.recipe(), source=source)
    with closing(simulator):
        batch = simulator.envs if isinstance(simulator, BatchSimulator) else None
        spaces = {agent: simulator.spaces(agent) for agent in simulator.agents}
        groups = natural_groups(spaces)
        seen = simulator.reset(0).seen
        specs: dict[str, Spec] = {}
        for group, members in groups.items():
            values = next((seen[agent] for agent in members if agent in seen), {})
            own = {n: _as_returned(s, values, n, batch) for n, s in spaces[members[0]].items()}
            if "action_mask" in values and "observation.action_mask" not in own:
                own["action_mask"] = Spec(
                    "binary", "int8", _spec_of(flat_mask(values["action_mask"]), batch).features
                )
            own["action"] = _as_chosen(own.pop("action"))
            specs |= {f"{group}.{name}": spec for name, spec in own.items()}
        with warnings.catch_warnings(action="ignore"):  # an env may have no use for being asked
            specs |= _state(simulator.state(), STATE, batch)
    patterns = {group: pattern_for(members, list(spaces)) for group, members in groups.items()}
    return Survey({group: len(own) for group, own in groups.items()}, patterns, specs, batch)


def widened(survey: Survey, steps: Iterable[TimeStep]) -> tuple[Survey, list[Diagnostic]]:
    """Returns the survey with room for every index that was observed, and a warning for each."""
    specs, steps = dict(survey.specs), list(steps)
    for key, spec in survey.specs.items():
        if not (spec.is_index and is_observation(key) and (group := group_of(key))):
            continue
        globs = np.atleast_1d(survey.patterns[group])
        own = (
            seen
            for step in steps
            for agent, seen in step.seen.items()
            if any(fnmatchcase(str(agent), each) for each in globs)
        )
        with suppress(WrongValueError, ValueError):
            values = np.stack([as_array(pick(seen, nested(key)[1:])) for seen in own])
            if values.shape[1:] == spec.feature_shape:
                specs[key] = _with_room(spec, values)
    notices = [
        ENV_HABIT(
            f"the env returns values outside the space of `{key}`, {as_yaml(survey.specs[key])}, "
            f"so it is declared as {as_yaml(spec)}",
            f"specs.{key}",
            help="mend the space; random play may not have met every value",
        ).as_warning()
        for key, spec in specs.items()
        if spec != survey.specs[key]
    ]
    return replace(survey, specs=specs), notices


def _with_room(spec: Spec, values: Array) -> Spec:
    start = min(spec.start, int(values.min()))
    if spec.kind == "categorical" or start < 0:
        stop = max(spec.start + max(spec.classes), int(values.max()) + 1)
        return replace(spec, kind="categorical", start=start, classes=(stop - start,))
    # One choice's space that is too small shows a habit, which the others may have unseen.
    extra = max(0, int((values.max(0) + 1 - spec.classes).max()))
    return replace(spec, classes=tuple(size + extra for size in spec.classes))


def _as_returned(space: Spec, values: Mapping[str, Any], name: str, batch: int | None) -> Spec:
    """Spaces often misstate an observation's dtype and bounds, so those are not taken from them."""
    if space.kind != "continuous" or name == "action":
        return space
    try:
        value = pick(values, nested(name))
        dtype = _spec_of(value, batch).dtype if hasattr(value, "dtype") else space.dtype
    except WrongValueError:
        dtype = space.dtype
    return replace(space, dtype=dtype, low=None, high=None)


def _as_chosen(action: Spec) -> Spec:
    """A Box of whole numbers is a choice among them. A Box of floats loses its huge bounds."""
    if action.kind != "continuous" or is_float(action.dtype):
        return without_huge_bounds(action)
    low, high = value_range(action)
    if low is None or high is None or tuple in (type(action.low), type(action.high)):
        message = "the env's action is a Box of whole numbers with unlike bounds"
        raise Fault(ENV_DIFFERS(message, help="wrap the env, to give it a MultiDiscrete"))
    return Spec("categorical", "int64", action.features, (), (int(high - low) + 1,), int(low))


def _state(value: Any, key: str, batch: int | None) -> Iterator[tuple[str, Spec]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _state(inner, f"{key}.{name}", batch)
    elif isinstance(value, np.ndarray) and value.size:
        yield key, _spec_of(value, batch)


def _spec_of(value: Any, batch: int | None) -> Spec:
    array = as_array(value)
    return Spec("continuous", declarable(array.dtype.name), unnamed(array.shape[bool(batch) :]))
