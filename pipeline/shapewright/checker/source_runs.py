"""Checks that policies loaded from source runs, by `frozen` or `init`, fit this run's groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from shapewright.checker.findings import Findings
from shapewright.checker.opponents import INIT, POLICIES
from shapewright.component import Learning
from shapewright.component.frozen import thaw
from shapewright.config import Config
from shapewright.config.merging import MISSING, select, walk
from shapewright.config.snapshot import as_flow_yaml
from shapewright.diagnostics import Code, Diagnostic, listing
from shapewright.diagnostics.wording import abridged, changes
from shapewright.plan import FixedPlan, InitPlan, Plan, Step
from shapewright.shapes import Spec, Specs, keys
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import STATE, group_of, is_observation, renamed, under

MISFIT = Code(
    "S306",
    "another run's policy does not fit",
    "A `frozen` policy needs the same observations, action, mask and wrappers as in its source "
    "run. `init` needs the same action and the same policy layers. With an `entity` axis or a team "
    "model, the layers do not depend on the number of agents. Without parameter sharing, the "
    "number of agents must be the same.",
)
UNCERTAIN = Code(
    "S307",
    "another run's policy may behave differently here",
    "The policy that `init` loads fits, but it was trained with other wrappers or transforms, or "
    "it includes an agent's network that was never trained. Or it is your own module and its input "
    "shapes have changed, so only the run can tell whether the weights fit.",
    "warning",
)

RunReader = Callable[[Config, str], Plan]
"""Returns the Plan of the run that a key of the config names, or raises a Fault."""
_RUN = f"{INIT}.run"


class _Transfer(NamedTuple):
    """A policy's move from a group of a source run to a group of this run.

    Each method returns the differences of one kind, as notes for a diagnostic.
    """

    source: Plan
    source_group: str
    plan: Plan
    group: str

    def spec_changes(self, names: Iterable[str], old: Specs, new: Specs) -> list[str]:
        notes = []
        for key in names:
            was, now = old.get(key), new.get(new_key := renamed(key, self.source_group, self.group))
            if _comparable(key, was) != _comparable(key, now):
                notes.append(f"there, `{key}` is {as_yaml(was) if was else 'not declared'}")
                notes.append(f"here, `{new_key}` is {as_yaml(now) if now else 'not declared'}")
        return notes

    def count_change(self, per_agent: str) -> list[str]:
        was, now = self.source.group_sizes[self.source_group], self.plan.group_sizes[self.group]
        note = f"there, each of {was} agents had {per_agent}; here there are {now}"
        return [note] if was != now else []

    def untrained(self, only: str | None = None) -> list[str]:
        """Returns a note for each agent that needs its network from the source run, but had a fixed
        policy there, so that the network never trained. `only` limits the check to one agent."""
        if _is_shared(self.source.learning[self.source_group]):
            return []
        was_fixed = {p.agent for p in self.source.policies if p.group == self.source_group}
        is_fixed = {p.agent for p in self.plan.policies if p.group == self.group}
        agents = sorted(filter(None, was_fixed & {only} if only else was_fixed - is_fixed))
        return [f"there, `{name}` had a network of its own and a fixed policy" for name in agents]

    def wrapper_changes(self) -> list[str]:
        if not (self.source.env and self.plan.env):
            return []
        was, now = (
            [w.target + (f" {as_flow_yaml(w.args)}" if w.args else "") for w in env.source.wrappers]
            for env in (self.source.env, self.plan.env)
        )
        return _side_by_side("the env's wrappers", was, now)

    def transform_changes(self) -> list[str]:
        was, now = _transforms(self.source, self.source_group), _transforms(self.plan, self.group)
        return _side_by_side("its transforms", was, now)


def check_source_runs(findings: Findings, plan: Plan, read_run: RunReader) -> None:
    for fixed in plan.all_fixed_policies:
        with findings.catching(fixed.key):
            if fixed.run:
                source = read_run(findings.config, fixed.run_key)
                for problem in frozen_policy_problems(plan, fixed, source):
                    keys = [fixed.run_key if key == ".run" else key for key in problem.keys]
                    findings.add(replace(problem, keys=tuple(keys)).within(fixed.key))
    with findings.catching(INIT):
        if plan.init:
            for problem in _init_problems(plan, plan.init, read_run(findings.config, _RUN)):
                findings.add(problem)


def frozen_policy_problems(plan: Plan, fixed: FixedPlan, source: Plan) -> Iterator[Diagnostic]:
    """Yields the reasons why a frozen policy from `source` cannot act in `plan`."""
    name = str(fixed.run_group)
    if name not in source.learning:
        message = f"`{fixed.run}` has no policy for `{name}`"
        yield MISFIT(message, ".group", ".run", help=_suggest_group("group", source))
        return
    learning, transfer = source.learning[name], _Transfer(source, name, plan, fixed.group)
    specs = source.specs("env")
    input_groups = {group_of(key) or STATE for key in _policy_inputs(learning)} | {name}
    names = [k for k in specs if is_observation(k) and (group_of(k) or STATE) in input_groups]
    names += [f"{name}.action", f"{name}.action_mask", *specs.keys() & {f"{name}.acting"}]
    notes = transfer.spec_changes(names, specs, plan.specs("env"))
    has_ids = f"{name}.agent_id" in source.specs("policy")
    if has_ids or not _is_shared(learning):
        notes += transfer.count_change("an id" if has_ids else "a network")
    if notes:
        message = f"the policy of `{fixed.run}` does not fit `{fixed.group}`"
        fix = "make the env as it was there, or name a run that was trained in this one"
        yield MISFIT(message, ".run", notes=abridged(notes), help=fix)
    elif notes := transfer.untrained(fixed.agent):
        yield MISFIT(f"`{fixed.run}` has not trained that agent", ".run", notes=notes)
    elif (notes := transfer.wrapper_changes()) and not fixed.allow_other_wrappers:
        fix = (
            "use the same wrappers or, if they change no observation or action, set "
            "`allow_other_wrappers: true` (in a match, pass `--allow-other-wrappers`)"
        )
        message = f"`{fixed.run}` was trained inside other wrappers"
        yield MISFIT(message, ".run", notes=notes, help=fix)


def override_problems(plan: Plan, trained: Plan) -> Iterator[Diagnostic]:
    """Yields an error for each group whose policy from a stored run (`trained`) cannot be used in
    `plan`, which is the same run planned again with the user's overrides."""
    for group in plan.learning:
        transfer = _Transfer(trained, group, plan, group)
        if (learning := trained.learning.get(group)) is None:
            message = f"`{group}` has not learnt in this run"
            yield MISFIT(message, POLICIES, help="leave that override out")
        elif notes := transfer.untrained():
            message = f"the run has not trained every agent of `{group}`"
            yield MISFIT(message, POLICIES, notes=notes, help="leave that override out")
        elif not _is_shared(learning) and (notes := transfer.count_change("a network")):
            yield MISFIT(f"the policy of `{group}` does not fit", f"agents.{group}", notes=notes)


def task_problems(task: Plan, trained: Plan) -> Iterator[list[str]]:
    """Yields, for each reason why the policies of `trained` cannot act in `task`, some notes."""
    for problem in override_problems(task, trained):
        yield [problem.message, *problem.notes]
    for group in task.learning.keys() & trained.learning.keys():
        transfer, old, new = (
            _Transfer(trained, group, task, group),
            trained.learning[group],
            task.learning[group],
        )
        notes = transfer.spec_changes([f"{group}.action"], trained.specs("env"), task.specs("env"))
        if old.policy_network and not _layers_fit(old, new):
            was, now = _policy_inputs(old), _policy_inputs(new)
            notes += transfer.spec_changes({**was, **now}, was, now) or [
                f"`{group}` needs other layers"
            ]
        if notes:
            yield [
                note.replace("there,", "in training,").replace("here,", "in the task,")
                for note in notes
            ]
    for step, in_task in zip(trained.transforms, task.transforms, strict=True):
        if step.has_statistics and _statistics_shapes(trained, step) != _statistics_shapes(
            task, in_task
        ):
            yield [
                f"`{step.stage}` keeps statistics for each element of values whose shape changes"
            ]


def _statistics_shapes(plan: Plan, step: Step) -> dict[str, tuple[int, ...]]:
    specs = plan.specs(step.stage).items()
    return {key: spec.feature_shape for key, spec in specs if _has_key(step.recipe, key)}


def _suggest_group(key: str, source: Plan) -> str:
    if not source.learning:
        return "nobody has learnt in that run"
    return f"set `{key}` to {listing(source.learning, 'or')}"


def _init_problems(plan: Plan, init: InitPlan, source: Plan) -> Iterator[Diagnostic]:
    """Yields the reasons why the learners of `plan` cannot start from the weights of `source`."""
    if not init.groups:
        yield MISFIT("no group is left that could start from it", INIT, help="remove `init`")
    any_matches = any(name in source.learning for name in init.groups.values())
    for group, name in init.groups.items():
        key = f"{INIT}.groups.{group}"
        if name in source.learning:
            yield from _init_group_problems(_Transfer(source, name, plan, group), init.run)
        elif not any_matches or select(plan.config, key) is not MISSING:
            fix = _suggest_group(key, source)
            yield MISFIT(f"`{init.run}` has no policy for `{name}`", _RUN, key, help=fix)


def _init_group_problems(transfer: _Transfer, run: str) -> Iterator[Diagnostic]:
    source, name, plan, group = transfer
    old, new = source.learning[name], plan.learning[group]
    notes = transfer.spec_changes([f"{name}.action"], source.specs("env"), plan.specs("env"))
    if not _is_shared(old):
        notes += transfer.count_change("a network")
        if _is_shared(new) and source.group_sizes[name] > 1:
            note = "there each agent had a network, and here all share one: see `share_parameters`"
            notes.append(note)
    was, now = _policy_inputs(old), _policy_inputs(new)
    names = dict.fromkeys([*was, *(renamed(key, group, name) for key in now)])
    input_changes, fits = transfer.spec_changes(names, was, now), _layers_fit(old, new)
    if fits is False:
        notes += input_changes or changes(_model_options(source, name), _model_options(plan, group))
    if notes or fits is False:
        fix = f"use its model and transforms, or start anew: `{INIT}.groups.{group}=null`"
        message = f"`{group}` cannot start from the policy of `{run}`"
        yield MISFIT(message, _RUN, notes=abridged(notes), help=fix)
        return
    doubts = input_changes if fits is None else []
    doubts += [*transfer.wrapper_changes(), *transfer.transform_changes(), *transfer.untrained()]
    if doubts:
        message = f"the policy of `{group}` may behave differently than in `{run}`"
        yield UNCERTAIN(message, _RUN, notes=abridged(doubts))


def _layers_fit(old: Learning, new: Learning) -> bool | None:
    """Returns whether two policies have the same layers, or None if only building them can tell."""
    if old.policy_network is None or new.policy_network is None:
        return False
    first, second = old.policy_network.recipe, new.policy_network.recipe
    was, now = _policy_inputs(old), _policy_inputs(new)
    if [key.partition(".")[2] for key in was] != [key.partition(".")[2] for key in now]:
        return False
    pairs = zip(was.values(), now.values(), strict=True)
    if any(a.width == b.width and a.feature_shape != b.feature_shape for a, b in pairs):
        return False  # the weights would load, but the features are in another order
    if "target" in first and first != second:  # a user's module is built from its input shapes
        return None if {**first, "inputs": ()} == {**second, "inputs": ()} else False
    return first == second


def _comparable(key: str, spec: Spec | None) -> object:
    """Returns a spec as YAML to compare. It omits axis names, and all bounds but an action's."""
    if spec and not under(key, f"{group_of(key)}.action"):
        spec = replace(spec, low=None, high=None)
    return spec and as_yaml(spec)


def _is_shared(learning: Learning) -> bool:
    return bool(learning.recipe.get("share_parameters"))


def _policy_inputs(learning: Learning) -> dict[str, Spec]:
    inputs = learning.policy_network.inputs.items() if learning.policy_network else ()
    observed = {key: spec for key, spec in inputs if key not in learning.acts}
    return {key.removesuffix(keys.WHOLE_TEAM): spec for key, spec in observed.items()}


def _model_options(plan: Plan, group: str) -> dict[str, object]:
    """Returns the `model` options by dotted key and the policy's output width, to compare runs."""
    network = plan.learning[group].policy_network
    return {
        key: value
        for key, value in walk(thaw(plan.config.get("model")), "model")
        if not (isinstance(value, dict) or key.rpartition(".")[2].isdecimal())
    } | {"the network's outputs": network.outputs if network else 0}


def _transforms(plan: Plan, group: str) -> list[str]:
    """Returns one line of YAML for each transform that changes the group's observations."""
    steps = (*plan.transforms, *plan.sample_transforms)
    stages = [step.stage for step in steps if _has_key(step.recipe, f"{group}.observation")]
    items = (select(thaw(plan.config), stage) for stage in stages)
    return [as_flow_yaml({k: item[k] for k in sorted(item) if k != "keys"}) for item in items]


def _has_key(argument: object, prefix: str) -> bool:
    if isinstance(argument, Mapping):
        argument = list(argument.items())
    if isinstance(argument, list | tuple):
        return any(_has_key(item, prefix) for item in argument)
    return isinstance(argument, str) and under(argument, prefix)


def _side_by_side(subject: str, was: list[str], now: list[str]) -> list[str]:
    notes = [f"there, {subject} are {listing(was)}", f"here they are {listing(now)}"]
    return notes if was != now else []
