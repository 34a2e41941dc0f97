"""Starts a run's learners from another run's weights and normalisers."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from shapewright.acting.chain import build_transform, normalisers
from shapewright.acting.opponents.assignments import blaming_run
from shapewright.component import Learning
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.diagnostics.wording import abridged, changes
from shapewright.learning.learner import ADDED
from shapewright.learning.learners import Learners, Trained
from shapewright.plan import InitPlan, Plan, Step
from shapewright.shapes.keys import group_of, renamed
from shapewright.targets import importing_from


def load_source_run(learners: Learners, init: InitPlan, trained: Trained) -> list[str]:
    """Copies the weights and statistics that fit. Returns lines that say what was copied."""
    plan = learners.plan
    taken = {
        group: source_group
        for group, source_group in init.groups.items()
        if source_group in trained.plan.learning
    }
    lines = [f"Starting from `{init.run}`, as it was after {trained.state['frames']:,} frames."]
    for group in plan.learning:
        if group in taken:
            lines.append(f"  {group}: {_weights(learners, group, trained, init)}")
        else:
            lines.append(f"  {group}: all is new")
    lines += _statistics(learners.statistics, plan, trained, taken)
    return [*lines, "  Optimisers, buffers and schedules start anew."]


def _weights(learners: Learners, group: str, trained: Trained, init: InitPlan) -> str:
    """Copies a group's weights, or only its policy's if the learners differ. Returns a log line."""
    source_group = init.groups[group]
    with blaming_run(init.run, "init.run"):
        source = trained.learners(source_group)
    new, old = learners.plan.learning[group], trained.plan.learning[source_group]
    is_alike = new.recipe["_target_"] == old.recipe["_target_"] and _critics(new) == _critics(old)
    now, state = learners[group].snapshot(), source[source_group].snapshot()
    if _shapes(now) != _shapes(state):  # perhaps only in the weights that a learner has added
        now, state = ({k: v for k, v in s.items() if not k.startswith(ADDED)} for s in (now, state))
    if is_alike and _shapes(now) == _shapes(state):
        learners[group].load_state_dict(state)
        return f"took {listing(new.networks)}"
    copies = source.networks[source_group][old.policy_name][0].copies
    for network in learners.networks[group][new.policy_name]:  # a target network too
        for agent, copy in enumerate(network.copies):
            weights = copies[agent % len(copies)].state_dict()
            if differences := changes(_shapes(weights), _shapes(copy.state_dict())):
                message = f"the policy of `{group}` has weights of other shapes than it had there"
                raise Fault(PLAN_DIFFERS(message, "init.run", notes=abridged(differences)))
            copy.load_state_dict(weights)
    others = [name for name in new.networks if name != new.policy_name]
    return f"took `{new.policy_name}`" + (f"; {listing(others)} is new" if others else "")


def _critics(learning: Learning) -> dict[str, object]:
    """Returns the critics' recipes without their inputs, to compare two runs' architectures."""
    networks = learning.networks.items()
    return {name: {**net.recipe, "inputs": None} for name, net in networks if net.role != "policy"}


def _shapes(state: Mapping[str, Any], prefix: str = "") -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for name, item in state.items():
        if isinstance(item, Mapping):
            shapes |= _shapes(item, f"{prefix}{name}.")
        elif isinstance(item, Tensor):
            shapes[prefix + name] = list(item.shape)
    return shapes


def _statistics(
    statistics: dict[str, Any], plan: Plan, trained: Trained, groups: Mapping[str, str]
) -> Iterator[str]:
    """Copies the source run's matching normalisers into `statistics`, yielding log lines."""
    saved, offered = trained.state["statistics"], []
    for step in trained.plan.transforms:
        if saved.get(step.stage):
            with importing_from(trained.plan.folders):
                transform = build_transform(step)
            transform.load_state_dict(saved[step.stage])
            offered += _normalisers(transform, step, trained.plan)
    for step in plan.transforms:
        with importing_from(plan.folders):
            transform = build_transform(step)
        for key, form, module in _normalisers(transform, step, plan):
            group = group_of(key)
            name = renamed(key, group, groups.get(group, "")) if group in plan.learning else key
            what = f"the statistics of `{key}`" if key else "its statistics"
            if matches := [other for other in offered if other[:2] == (name, form)]:
                offered.remove(matches[0])
                module.load_state_dict(matches[0].module.state_dict())
                statistics[step.stage] = dict(transform.state_dict())
            yield f"  {step.stage}: took {what}" if matches else f"  {step.stage}: {what} are new"


class _Normaliser(NamedTuple):
    key: str
    """The key that is normalised, or "" if the transform has no separate statistics per key."""
    form: object
    """The normaliser's shapes and any recipe, which must match for its statistics to be copied."""
    module: nn.Module


def _normalisers(transform: Any, step: Step, plan: Plan) -> list[_Normaliser]:
    if hasattr(transform, "by_key"):
        parts = transform.by_key.items()
        return [_Normaliser(key, _shapes(part.state_dict()), part) for key, part in parts]
    shapes = {key: spec.shape[1:] for key, spec in plan.specs(step.stage).items()}
    return [_Normaliser("", (step.recipe, shapes), transform)] if normalisers(transform) else []
