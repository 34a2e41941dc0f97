"""Checks that the policies which a config takes from other runs fit its own groups."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from shapewright.checker.findings import Findings
from shapewright.checker.opponents import INIT
from shapewright.component import Learning
from shapewright.config import Config
from shapewright.config.merging import select, walk
from shapewright.diagnostics import Code, Diagnostic, Fault, listing
from shapewright.diagnostics.wording import abridged, changes
from shapewright.plan import FixedPlan, InitPlan, Plan
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import (
    HIDDEN,
    STATE,
    WHOLE_TEAM,
    group_of,
    is_observation,
    renamed,
    under,
)

MISFIT = Code(
    "S306",
    "another run's policy does not fit",
    "A `frozen` policy needs the observations, the action and the mask that its run declared. "
    "`init` needs the same action, and a policy network with the same layers, which an `entity` "
    "axis or a team model keeps for any number of agents. A run that had a network for each "
    "agent fits only as many agents.",
)
UNCERTAIN = Code(
    "S307",
    "`init` takes weights that were trained on other inputs",
    "The weights fit, or the checker cannot know whether those of your own module do, but the "
    "transforms or the shapes differ from the other run's. The policy may then act otherwise than "
    "it did there. The run refuses weights of other shapes.",
    "warning",
)

RunReader = Callable[[Config, str], Plan]
"""Returns the Plan of the run that a key of the config names, or raises a Fault."""


def check_borrowed(findings: Findings, plan: Plan, read_run: RunReader) -> None:
    for fixed in plan.fixed_policies:
        with findings.catching(fixed.key):
            if fixed.run:
                refuse_unfit_frozen(plan, fixed, read_run(findings.config, f"{fixed.key}.run"))
    with findings.catching(INIT):
        if plan.init:
            for found in _of_init(plan, plan.init, read_run(findings.config, f"{INIT}.run")):
                findings.add(found)


def refuse_unfit_frozen(plan: Plan, fixed: FixedPlan, source: Plan) -> None:
    """Raises a Fault unless a run's policy can play for a group of this Plan."""
    ours, theirs = fixed.group, str(fixed.run_group)
    if theirs not in source.learning:
        fix = f"set `group` to {listing(source.learning, 'or')}" if source.learning else None
        raise Fault(
            MISFIT(f"`{fixed.run}` has no policy for `{theirs}`", ".group", ".run", help=fix)
        )
    learning = source.learning[theirs]
    read = {group_of(key) or STATE for key in _policy_inputs(learning)} | {theirs}
    keys = [k for k in source.specs("env") if is_observation(k) and (group_of(k) or STATE) in read]
    keys += [f"{theirs}.{name}" for name in ("action", "action_mask")]
    keys += [key for key in source.specs("env") if key == f"{theirs}.acting"]
    notes = list(_differences(keys, source.specs("env"), plan.specs("env"), theirs, ours))
    has_ids = f"{theirs}.agent_id" in source.specs("policy")
    if has_ids or not _is_shared(learning):
        notes += _other_count(source, plan, theirs, ours, "an id" if has_ids else "a network")
    if notes:
        message = f"the policy of `{fixed.run}` does not fit `{ours}`"
        fix = "make the env as it was there, or name a run that was trained in this one"
        raise Fault(MISFIT(message, ".run", notes=abridged(notes), help=fix))


def _of_init(plan: Plan, init: InitPlan, source: Plan) -> Iterator[Diagnostic]:
    named = select(plan.config, f"{INIT}.groups")
    shared = {ours: theirs for ours, theirs in init.groups.items() if theirs in source.learning}
    for ours, theirs in init.groups.items():
        if theirs not in source.learning and (
            not shared or (isinstance(named, dict) and ours in named)
        ):
            fix = f"set `init.groups.{ours}` to {listing(source.learning, 'or')}"
            message = f"`{init.run}` has no policy for `{theirs}`"
            yield MISFIT(message, f"{INIT}.run", f"{INIT}.groups.{ours}", help=fix)
    if not init.groups:
        yield MISFIT("no group is left that could start from it", INIT, help="remove `init`")
    for ours, theirs in shared.items():
        old, new = source.learning[theirs], plan.learning[ours]
        notes = [
            *_differences(
                [f"{theirs}.action"], source.specs("env"), plan.specs("env"), theirs, ours
            )
        ]
        if not _is_shared(old):
            notes += _other_count(source, plan, theirs, ours, "a network")
            if _is_shared(new) and agent_axes(source.specs("env"))[theirs].size > 1:
                notes.append("there each agent had a network, and here all share one")
        was, now = _policy_inputs(old), _policy_inputs(new)
        keys = [*{**was, **{renamed(key, ours, theirs): None for key in now}}]
        inputs = list(_differences(keys, was, now, theirs, ours))
        verdict = _layers_fit(old, new, was, now) if not notes else False
        if verdict is False:
            notes += inputs or notes or _model_changes(source, plan, old, new)
            message = f"`{ours}` cannot start from the policy of `{init.run}`"
            fix = f"use its model and transforms, or start anew: `init.groups.{ours}=null`"
            notes = abridged([*dict.fromkeys(notes)])
            yield MISFIT(message, f"{INIT}.run", notes=notes, help=fix)
        elif notes := [
            *inputs * (verdict is None),
            *_transform_changes(source, plan, theirs, ours),
        ]:
            message = f"the policy of `{ours}` reads other inputs than it did in `{init.run}`"
            yield UNCERTAIN(message, f"{INIT}.run", notes=abridged(notes))


def _layers_fit(old: Learning, new: Learning, was: Specs, now: Specs) -> bool | None:
    """Returns whether two policies have the same layers, or None if only building them can tell."""
    first, second = (each.policy_network.recipe for each in (old, new))
    names = [[key.partition(".")[2] for key in inputs] for inputs in (was, now)]
    pairs = zip(was.values(), now.values(), strict=False)
    is_shuffled = any(a.width == b.width and a.feature_shape != b.feature_shape for a, b in pairs)
    if names[0] != names[1] or is_shuffled:
        return False
    if "target" in first and first != second:  # the user's module is told its inputs' shapes
        return None if {**first, "inputs": ()} == {**second, "inputs": ()} else False
    return first == second


def _differences(keys: list[str], old: Specs, new: Specs, theirs: str, ours: str) -> Iterator[str]:
    for key in keys:
        was, now = old.get(key), new.get(own := renamed(key, theirs, ours))
        if _form(key, was) != _form(key, now):
            yield f"there, `{key}` is {as_yaml(was.over()) if was else 'not declared'}"
            yield f"here, `{own}` is {as_yaml(now.over()) if now else 'not declared'}"


def _form(key: str, spec: Spec | None) -> object:
    """Returns what matters of a spec: not its axes' names, or an observation's bounds."""
    if spec is None:
        return None
    spec = spec if under(key, f"{group_of(key)}.action") else replace(spec, low=None, high=None)
    return as_yaml(spec.over())


def _other_count(source: Plan, plan: Plan, theirs: str, ours: str, each_has: str) -> list[str]:
    was, now = agent_axes(source.specs("env"))[theirs], agent_axes(plan.specs("env"))[ours]
    note = f"there, each of {was.size} agents had {each_has} of its own; here there are {now.size}"
    return [note] * (was.size != now.size)


def _is_shared(learning: Learning) -> bool:
    return bool(learning.recipe.get("share_parameters"))


def _policy_inputs(learning: Learning) -> dict[str, Spec]:
    inputs = learning.policy_network.inputs.items()
    return {k.removesuffix(WHOLE_TEAM): s for k, s in inputs if k != f"{group_of(k)}.{HIDDEN}"}


def _model_changes(source: Plan, plan: Plan, old: Learning, new: Learning) -> list[str]:
    def settings(of: Plan) -> dict[str, object]:
        found = walk(of.config.get("model"), "model")
        return {key: _listed(value) for key, value in found if not isinstance(value, dict)}

    outputs = [{"the network's outputs": each.policy_network.outputs} for each in (old, new)]
    return [*changes(settings(source), settings(plan)), *changes(*outputs)]


def _transform_changes(source: Plan, plan: Plan, theirs: str, ours: str) -> list[str]:
    def of(owner: Plan, group: str) -> list[str]:
        steps = (*owner.transforms, *owner.sample_transforms)
        own = [each for each in steps if f"{group}.observation" in str(each.recipe)]
        items = (select(owner.config, each.stage) for each in own)
        return [str({k: _listed(v) for k, v in item.items() if k != "keys"}) for item in items]

    was, now = of(source, theirs), of(plan, ours)
    lines = [f"there, its transforms are {listing(was)}", f"here they are {listing(now)}"]
    return lines * (was != now)


def _listed(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
