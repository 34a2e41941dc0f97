"""Finds a live env's groups, and the specs of the values that it really returns."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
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
from shapewright.shapes.bounds import without_huge_bounds
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import STATE, group_of, is_observation, nested
from shapewright.shapes.rearranging import value_range
from shapewright.shapes.spec import unnamed

NO_SPACES = CANNOT_BUILD(
    "an env that gives arrays has no spaces to probe",
    "env.library",
    help="declare its `specs` by hand; a run compares every value with them",
)


@dataclass(frozen=True)
class Survey:
    agents: dict[str, int]
    patterns: dict[str, str | list[str]]
    specs: dict[str, Spec]
    """The spec of each key, for one agent in one env. The feature axes are unnamed."""
    batch: int | None
    """The number of envs in a batched simulator, or None for a single env."""


def identified(source: EnvSource, library: str | None) -> tuple[str, EnvSource, Survey]:
    """Finds the library that can build the env. Returns its name, `source`, and a Survey.

    The returned source has `turn_based` set as the env needs. If given, only `library` is tried.
    """
    refusals: dict[str, Fault] = {}
    for name, adapter in sorted(components(EnvAdapter).items(), key=lambda a: a[1].probed_last):
        if library not in (None, name) or (adapter.gives_arrays and not library):
            continue
        modes = [] if source.turn_based else [False]
        for turn_based in [*modes, True] if adapter.has_turns else modes:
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
    fix = (
        "wrap it in a class with Gymnasium's or PettingZoo's API, which `env.wrappers` can apply; "
        "an env that steps a whole batch at once can use `env.library: arrays`"
    )
    message = f"no library takes `{source.id or source.target}`"
    raise Fault(CANNOT_BUILD(message, notes=notes, help=fix if source.target else None))


def surveyed(library: str, source: EnvSource) -> Survey:
    adapter = components(EnvAdapter)[library]()
    if adapter.gives_arrays:
        raise Fault(NO_SPACES)
    simulator: Simulator = build(adapter.recipe(), source=source)
    with closing(simulator):
        batch = simulator.envs if isinstance(simulator, BatchSimulator) else None
        spaces = {agent: simulator.spaces(agent) for agent in simulator.agents}
        groups = natural_groups(spaces)
        obs = simulator.reset(0).obs
        specs: dict[str, Spec] = {}
        for group, members in groups.items():
            values = next((obs[agent] for agent in members if agent in obs), {})
            space = spaces[members[0]]
            fields = {name: _observation_spec(space[name], values, name, batch) for name in space}
            if "action_mask" in values and "observation.action_mask" not in fields:
                mask = _spec_of(flat_mask(values["action_mask"]), batch)
                fields["action_mask"] = Spec("binary", "int8", mask.features)
            fields["action"] = _action_spec(fields.pop("action"))
            specs |= {f"{group}.{name}": spec for name, spec in fields.items()}
        with warnings.catch_warnings(action="ignore"):  # some envs warn that they have no state
            specs |= _state_specs(simulator.state(), STATE, batch)
    patterns = {group: pattern_for(members, list(spaces)) for group, members in groups.items()}
    return Survey({group: len(names) for group, names in groups.items()}, patterns, specs, batch)


def widened(survey: Survey, steps: Sequence[TimeStep]) -> tuple[Survey, list[Diagnostic]]:
    """Adds classes to discrete observation specs that `steps` exceed. Also returns the warnings."""
    specs, notices = dict(survey.specs), []
    for key, spec in survey.specs.items():
        if not (spec.is_index and is_observation(key) and (group := group_of(key))):
            continue
        globs = np.atleast_1d(survey.patterns[group])
        observations = (
            obs
            for step in steps
            for agent, obs in step.obs.items()
            if any(fnmatchcase(str(agent), glob) for glob in globs)
        )
        with suppress(WrongValueError, ValueError):
            values = np.stack([as_array(pick(obs, nested(key)[1:])) for obs in observations])
            if values.shape[1:] == spec.feature_shape:
                specs[key] = _widened_spec(spec, values)
        if specs[key] != spec:
            message = f"the env returns values outside the space of `{key}`, {as_yaml(spec)}, "
            message += f"so it is declared as {as_yaml(specs[key])}"
            fix = "fix the space; random play may not have met every value"
            notices.append(ENV_HABIT(message, f"specs.{key}", help=fix).as_warning())
    return replace(survey, specs=specs), notices


def _widened_spec(spec: Spec, values: Array) -> Spec:
    start = min(spec.start, int(values.min()))
    if spec.kind == "categorical" or start < 0:
        stop = max(spec.start + max(spec.classes), int(values.max()) + 1)
        return replace(spec, kind="categorical", start=start, classes=(stop - start,))
    # If one component's space is too small, the others may be too, so all are widened equally.
    extra = max(0, int((values.max(0) + 1 - spec.classes).max()))
    return replace(spec, classes=tuple(size + extra for size in spec.classes))


def _observation_spec(space: Spec, values: Mapping[str, Any], name: str, batch: int | None) -> Spec:
    """Returns the spec of field `name`: a Box gets the dtype seen in `values`, and no bounds."""
    if space.kind != "continuous" or name == "action":
        return space
    try:
        value = pick(values, nested(name))
        dtype = _spec_of(value, batch).dtype if hasattr(value, "dtype") else space.dtype
    except WrongValueError:
        dtype = space.dtype
    return replace(space, dtype=dtype, low=None, high=None)


def _action_spec(action: Spec) -> Spec:
    """Turns a Box of integers into a categorical spec, and drops a float Box's huge bounds."""
    if action.kind != "continuous" or is_float(action.dtype):
        return without_huge_bounds(action)
    low, high = value_range(action)
    if low is None or high is None or tuple in (type(action.low), type(action.high)):
        message = "the env's action is a Box of whole numbers with unequal bounds"
        raise Fault(ENV_DIFFERS(message, help="wrap the env, to give it a MultiDiscrete"))
    return Spec("categorical", "int64", action.features, (), (int(high - low) + 1,), int(low))


def _state_specs(value: Any, key: str, batch: int | None) -> Iterator[tuple[str, Spec]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _state_specs(inner, f"{key}.{name}", batch)
    elif isinstance(value, np.ndarray) and value.size:
        yield key, _spec_of(value, batch)


def _spec_of(value: Any, batch: int | None) -> Spec:
    array = as_array(value)
    return Spec("continuous", declarable(array.dtype.name), unnamed(array.shape[bool(batch) :]))
