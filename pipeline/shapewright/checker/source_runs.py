"""Checks that the policies which a config takes from other runs fit its own groups."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from shapewright.checker.findings import Findings
from shapewright.checker.opponents import INIT, POLICIES
from shapewright.component import Learning
from shapewright.component.frozen import thaw
from shapewright.config import Config
from shapewright.config.keys import as_flow
from shapewright.config.merging import MISSING, select, walk
from shapewright.diagnostics import Code, Diagnostic, listing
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
    "A `frozen` policy needs the observations, the action, the mask and the wrappers of its run. "
    "`init` needs the same action, and a policy network with the same layers, which an `entity` "
    "axis or a team model keeps for any number of agents. A run that had a network for each "
    "agent fits only as many agents.",
)
UNCERTAIN = Code(
    "S307",
    "another run's policy may act otherwise here",
    "The policy of `init` fits, but it was trained inside other `env.wrappers` or behind other "
    "transforms. Or `init` takes the network of an agent that did not learn, or a module of your "
    "own for inputs of other shapes, of which only the run can tell whether its weights fit.",
    "warning",
)

RunReader = Callable[[Config, str], Plan]
"""Returns the Plan of the run that a key of the config names, or raises a Fault."""
_RUN = f"{INIT}.run"


class _Pair(NamedTuple):
    """A group of another run, and the one of this run that is to take its policy."""

    source: Plan
    theirs: str
    plan: Plan
    ours: str

    def differences(self, keys: Iterable[str], old: Specs, new: Specs) -> list[str]:
        """Returns both specs of each of the other run's `keys` that differs here."""
        notes = []
        for key in keys:
            was, now = old.get(key), new.get(own := renamed(key, self.theirs, self.ours))
            if _form(key, was) != _form(key, now):
                notes.append(f"there, `{key}` is {as_yaml(was) if was else 'not declared'}")
                notes.append(f"here, `{own}` is {as_yaml(now) if now else 'not declared'}")
        return notes

    def other_count(self, each_had: str) -> list[str]:
        was = agent_axes(self.source.specs("env"))[self.theirs].size
        now = agent_axes(self.plan.specs("env"))[self.ours].size
        return [f"there, each of {was} agents had {each_had}; here there are {now}"] * (was != now)

    def untrained(self, only: str | None = None) -> list[str]:
        """Returns a line for each agent whose own network has never played, and would here."""
        if _is_shared(self.source.learning[self.theirs]):
            return []
        there = {each.agent for each in self.source.policies if each.group == self.theirs}
        here = {each.agent for each in self.plan.policies if each.group == self.ours}
        idle = there & {only} if only else there - here
        return [
            f"there, `{agent}` had a network of its own and a fixed policy"
            for agent in sorted(filter(None, idle))
        ]

    def other_wrappers(self) -> list[str]:
        if not (self.source.env and self.plan.env):
            return []
        sources = (self.source.env.source, self.plan.env.source)
        was, now = (
            [each.target + (f" {as_flow(each.args)}" if each.args else "") for each in own.wrappers]
            for own in sources
        )
        return _side_by_side("the env's wrappers", was, now)


def _side_by_side(what: str, was: list[str], now: list[str]) -> list[str]:
    return (
        [] if was == now else [f"there, {what} are {listing(was)}", f"here they are {listing(now)}"]
    )


def check_source_runs(findings: Findings, plan: Plan, read_run: RunReader) -> None:
    for fixed in plan.fixed_policies:
        with findings.catching(fixed.key):
            if fixed.run:
                source = read_run(findings.config, f"{fixed.key}.run")
                for found in of_frozen(plan, fixed, source):
                    findings.add(found.within(fixed.key))
    with findings.catching(INIT):
        if plan.init:
            for found in _of_init(plan, plan.init, read_run(findings.config, _RUN)):
                findings.add(found)


def of_frozen(plan: Plan, fixed: FixedPlan, source: Plan) -> Iterator[Diagnostic]:
    """Yields what speaks against a run's policy playing for a group of this Plan."""
    ours, theirs = fixed.group, str(fixed.run_group)
    if theirs not in source.learning:
        yield MISFIT(
            f"`{fixed.run}` has no policy for `{theirs}`",
            ".group",
            ".run",
            help=_naming("group", source),
        )
        return
    learning, pair = source.learning[theirs], _Pair(source, theirs, plan, ours)
    read = {group_of(key) or STATE for key in _policy_inputs(learning)} | {theirs}
    keys = [k for k in source.specs("env") if is_observation(k) and (group_of(k) or STATE) in read]
    keys += [f"{theirs}.{name}" for name in ("action", "action_mask")]
    keys += [key for key in source.specs("env") if key == f"{theirs}.acting"]
    notes = pair.differences(keys, source.specs("env"), plan.specs("env"))
    has_ids = f"{theirs}.agent_id" in source.specs("policy")
    if has_ids or not _is_shared(learning):
        notes += pair.other_count("an id" if has_ids else "a network")
    if notes:
        message = f"the policy of `{fixed.run}` does not fit `{ours}`"
        fix = "make the env as it was there, or name a run that was trained in this one"
        yield MISFIT(message, ".run", notes=abridged(notes), help=fix)
    elif notes := pair.untrained(fixed.agent):
        yield MISFIT(f"`{fixed.run}` has not learnt to play that seat", ".run", notes=notes)
    elif (notes := pair.other_wrappers()) and not fixed.allow_other_wrappers:
        fix = (
            "use the same wrappers or, if they change no observation or action, set "
            "`allow_other_wrappers: true` (in a match, pass `--allow-other-wrappers`)"
        )
        message = f"`{fixed.run}` was trained inside other wrappers"
        yield MISFIT(message, ".run", notes=notes, help=fix)


def of_own_run(plan: Plan, trained: Plan) -> Iterator[Diagnostic]:
    """Yields what speaks against a run's policies acting under its config with overrides."""
    for group in plan.learning:
        pair = _Pair(trained, group, plan, group)
        if group not in trained.learning:
            message = f"`{group}` has not learnt in this run"
            yield MISFIT(message, POLICIES, help="leave that override out")
        elif notes := pair.untrained():
            message = f"the run has not learnt to play every seat of `{group}`"
            yield MISFIT(message, POLICIES, notes=notes, help="leave that override out")
        elif notes := [] if _is_shared(trained.learning[group]) else pair.other_count("a network"):
            yield MISFIT(f"the policy of `{group}` does not fit", f"agents.{group}", notes=notes)


def _naming(key: str, source: Plan) -> str:
    if not source.learning:
        return "nobody has learnt in that run"
    return f"set `{key}` to {listing(source.learning, 'or')}"


def _of_init(plan: Plan, init: InitPlan, source: Plan) -> Iterator[Diagnostic]:
    """A group that the other run lacks starts anew, unless it is named, or all would."""
    if not init.groups:
        yield MISFIT("no group is left that could start from it", INIT, help="remove `init`")
    is_shared = any(theirs in source.learning for theirs in init.groups.values())
    for ours, theirs in init.groups.items():
        key = f"{INIT}.groups.{ours}"
        if theirs in source.learning:
            yield from _of_group(_Pair(source, theirs, plan, ours), init.run)
        elif not is_shared or select(plan.config, key) is not MISSING:
            fix = _naming(key, source)
            yield MISFIT(f"`{init.run}` has no policy for `{theirs}`", _RUN, key, help=fix)


def _of_group(pair: _Pair, run: str) -> Iterator[Diagnostic]:
    source, theirs, plan, ours = pair
    old, new = source.learning[theirs], plan.learning[ours]
    notes = pair.differences([f"{theirs}.action"], source.specs("env"), plan.specs("env"))
    if not _is_shared(old):
        notes += pair.other_count("a network")
        if _is_shared(new) and agent_axes(source.specs("env"))[theirs].size > 1:
            notes.append(
                "there each agent had a network, and here all share one: see `share_parameters`"
            )
    was, now = _policy_inputs(old), _policy_inputs(new)
    keys = dict.fromkeys([*was, *(renamed(key, ours, theirs) for key in now)])
    inputs, fits = pair.differences(keys, was, now), _layers_fit(old, new)
    if fits is False:
        notes += inputs or _model_changes(pair)
    if notes or fits is False:
        fix = f"use its model and transforms, or start anew: `{INIT}.groups.{ours}=null`"
        message = f"`{ours}` cannot start from the policy of `{run}`"
        yield MISFIT(message, _RUN, notes=abridged(notes), help=fix)
        return
    doubts = [*pair.other_wrappers(), *_transform_changes(pair), *pair.untrained()]
    if doubts := [*inputs, *doubts] if fits is None else doubts:
        message = f"the policy of `{ours}` may act otherwise than it did in `{run}`"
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
        return False  # as many numbers, in another order
    if "target" in first and first != second:  # the user's module is told its inputs' shapes
        return None if {**first, "inputs": ()} == {**second, "inputs": ()} else False
    return first == second


def _form(key: str, spec: Spec | None) -> object:
    """Returns what matters of a spec: not its axes' names, or an observation's bounds."""
    if spec is None:
        return None
    spec = spec if under(key, f"{group_of(key)}.action") else replace(spec, low=None, high=None)
    return as_yaml(spec)


def _is_shared(learning: Learning) -> bool:
    return bool(learning.recipe.get("share_parameters"))


def _policy_inputs(learning: Learning) -> dict[str, Spec]:
    inputs = learning.policy_network.inputs.items() if learning.policy_network else ()
    return {k.removesuffix(WHOLE_TEAM): s for k, s in inputs if k != f"{group_of(k)}.{HIDDEN}"}


def _model_changes(pair: _Pair) -> list[str]:
    def settings(plan: Plan, group: str) -> dict[str, object]:
        found = walk(thaw(plan.config.get("model")), "model")
        own = {
            k: v for k, v in found if not (isinstance(v, dict) or k.rpartition(".")[2].isdecimal())
        }
        network = plan.learning[group].policy_network
        return own | {"the network's outputs": network.outputs if network else 0}

    return changes(settings(pair.source, pair.theirs), settings(pair.plan, pair.ours))


def _transform_changes(pair: _Pair) -> list[str]:
    def of(plan: Plan, group: str) -> list[str]:
        steps = (*plan.transforms, *plan.sample_transforms)
        own = [each for each in steps if f"'{group}.observation" in str(each.recipe)]
        items = (select(thaw(plan.config), each.stage) for each in own)
        return [
            as_flow({name: item[name] for name in sorted(item) if name != "keys"}) for item in items
        ]

    return _side_by_side("its transforms", of(pair.source, pair.theirs), of(pair.plan, pair.ours))
