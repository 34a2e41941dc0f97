"""Checks that a config describes the same experiment as the stored run that it resumes or loads.

A stored Plan's recipes may name classes and arguments that have since been renamed. So the stored
config is planned again by the current code, and that Plan is compared instead. The names and shapes
of the weights are compared when a learner loads them.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from shapewright.checker import plan_config
from shapewright.checker.source_runs import override_problems
from shapewright.component.env_adapter import Habits
from shapewright.component.frozen import thaw
from shapewright.config import Config
from shapewright.config.merging import Written
from shapewright.config.migration import migrated
from shapewright.config.resolving import resolve
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.diagnostics.wording import abridged, changes
from shapewright.plan import INFO_STAGE, Plan
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.declaring import as_yaml

_FREE_SECTIONS = (
    *("logger", "eval", "checkpoint", "device", "compile"),
    *("distributed", "code", "free_variables", "ignore_warnings", "study"),
)
_FREE_SETTINGS = re.compile(
    rf"({'|'.join(_FREE_SECTIONS)}|collector\.(total_frames|workers|timeout)"
    rf"|dataset\.(path|updates)|env\.(compiled|requires|metrics|metric_defaults|agent_returns|outcome"
    rf"|individual_rewards|{'|'.join(Habits.model_fields)}))(\.|$)"
)
_FREE_FIELDS = re.compile(
    r"(device|compile|distributed|iterations|evaluation|checkpoint|buffer_bytes|folders|ignored_warnings"
    r"|learning\.[^.]+\.networks\.[^.]+\.(encoders|weights)"
    r"|env\.(requires|workers|timeout|twin|metrics|info_metrics|agent_returns|outcome|individual_rewards)"
    r"|env\.curriculum\.\d+\.twin|(sample_)?transforms\.\d+\.has_statistics"
    r"|env\.source\.(folders|habits)"
    r"|dataset\.source\.(path|files|readers|unpack_limit|needs_outcomes))(\.|$)"
)
"""Matches the dotted names of the Plan's fields that may change when a run is resumed."""

Flat = dict[str, Any]


def refuse_differences(stored: Plan, plan: Plan) -> None:
    """Raises a Fault that lists the changes, unless `plan` can resume the stored run."""
    replanned = _replan_or_keep(stored)
    differences = (
        changes(_shapes(replanned), _shapes(plan))
        or _shared_changes(_shapes(stored), _shapes(plan))
        or _option_changes(stored, replanned, plan, _fields)
    )
    if not differences and plan.total_frames < stored.total_frames:
        differences = [f"frames in all: {stored.total_frames:,} -> {plan.total_frames:,}"]
    if differences:
        settings = changes(_settings(stored), _settings(plan))[:6]
        notes = abridged([*dict.fromkeys([*settings, *differences])])
        fix = "start a new run for that; a resumed one cannot change what it learns, or be shorter"
        raise Fault(PLAN_DIFFERS("the run was made with another Plan", notes=notes, help=fix))


def refuse_other_networks(stored: Plan, plan: Plan) -> Plan | None:
    """Raises a Fault unless the policy networks of `plan` are those that were trained.

    A policy may play in an env that its critics do not fit. If the critics may differ, returns the
    Plan that was trained, from which they can be built. Otherwise returns None.
    """
    replanned = _replan_or_keep(stored)
    actors = partial(_networks, groups=plan.learning, roles={"policy"})
    if differences := _option_changes(stored, replanned, plan, actors):
        message = "the run was trained with other networks"
        fix = "leave that override out"
        raise Fault(PLAN_DIFFERS(message, notes=abridged(differences), help=fix))
    if problems := list(override_problems(plan, replanned)):
        raise Fault(*problems)
    all_networks = partial(_networks, groups=plan.learning)
    if all(view(replanned) == view(plan) for view in (all_networks, _group_sizes)):
        return None
    return replan(stored).with_folders(plan.folders)


def dataset_changed(how: str) -> Fault:
    fix = "name the data that the run began with in `dataset.path`, or start a new run"
    return Fault(PLAN_DIFFERS(f"the dataset has changed: {how}", "dataset.path", help=fix))


def replan(stored: Plan) -> Plan:
    """Returns a new Plan of a stored Plan's config, or raises a Fault if that is now invalid."""
    verdict = plan_config(config_of(stored), trained=stored)
    if verdict.plan is None:
        notes = [d.message for d in verdict.diagnostics if d.severity == "error"]
        raise Fault(PLAN_DIFFERS("that run's config no longer passes", notes=abridged(notes)))
    return verdict.plan.with_folders(stored.folders)


def _replan_or_keep(stored: Plan) -> Plan:
    """Plans a stored run's config again, or returns `stored` if that config now has errors."""
    return plan_config(config_of(stored), trained=stored).plan or stored


def config_of(stored: Plan) -> Config:
    """Returns a Plan's config without sections that do not affect training, such as `logger`."""
    tree = {key: thaw(value) for key, value in stored.config.items() if key not in _FREE_SECTIONS}
    if stored.dataset:
        tree["dataset"]["path"] = "unread"  # it may name a variable that is no longer set
    return migrated(Config(Written(tree), resolve(tree)), stored)


def _option_changes(
    stored: Plan, replanned: Plan, plan: Plan, view: Callable[[Plan], Flat]
) -> list[str]:
    """Describes each value, of those that `view` extracts, that differs in `plan` from `stored`.

    `replanned` is the stored config planned by today's code, and is compared first. It cannot show
    a changed `${oc.env:...}` or plugin default, so option values in `stored` are compared too.
    """
    options = {name for defaults in plan.defaults.values() for name in defaults}
    options |= {key.split(".")[-1] for key, value in _flat(plan.config) if "${" in str(value)}
    named = {key: value for key, value in view(stored).items() if key.split(".")[-1] in options}
    return changes(view(replanned), view(plan)) or _shared_changes(named, view(plan))


def _shared_changes(old: Flat, new: Flat) -> list[str]:
    shared = [key for key in old if key in new]
    return changes({key: old[key] for key in shared}, {key: new[key] for key in shared})


def _shapes(plan: Plan) -> Flat:
    return {
        f"`{key}` at `{stage.name}`": f"{spec} {spec.dtype}"
        + (f" {as_yaml(spec)}" if stage.name == "env" and spec.kind != "binary" else "")
        for stage in plan.stages
        if stage.name not in ("dataset", "buffer", INFO_STAGE)  # data may be stored differently
        for key, spec in stage.keys.items()
    }


def _fields(plan: Plan) -> Flat:
    fields = plan.model_dump(mode="json", exclude={"config", "defaults", "stages"})
    return {key: value for key, value in _flat(fields) if not _FREE_FIELDS.match(key)}


def _group_sizes(plan: Plan) -> dict[str, int]:
    return {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}


def _networks(plan: Plan, groups: Collection[str], roles: Collection[str] | None = None) -> Flat:
    recipes = {
        group: {
            name: network.recipe
            for name, network in learner.networks.items()
            if roles is None or network.role in roles
        }
        for group, learner in plan.learning.items()
        if group in groups
    }
    return dict(_flat(recipes))


def _settings(plan: Plan) -> Flat:
    return {key: value for key, value in _flat(plan.config) if not _FREE_SETTINGS.match(key)}


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}" if key else name)
    else:
        yield key, list(value) if isinstance(value, tuple) else value
