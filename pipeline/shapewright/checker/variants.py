"""Checks `env.curriculum` and `eval.tasks`, by planning the config again with their changes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field

from shapewright.checker.env_rules import UNACCOUNTED
from shapewright.checker.findings import UNUSED, WRONG_VALUE, Findings
from shapewright.checker.reading import read_options
from shapewright.checker.source_runs import task_problems
from shapewright.checker.verdict import Verdict
from shapewright.component import Options
from shapewright.config import Config
from shapewright.config.document import Document
from shapewright.config.merging import ALIAS, MISSING, children, select, walk
from shapewright.config.resolving import resolve
from shapewright.diagnostics import Code, Diagnostic, Fault, listing
from shapewright.diagnostics.wording import abridged, changes
from shapewright.plan import CurriculumStage, FixedPlan, Plan
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import under

MISFIT_VARIANT = Code(
    "S308",
    "the policy does not fit an evaluation task or a curriculum's stage",
    "A stage of `env.curriculum` fills the same buffer as the others, so it must have the same "
    "agents and specs. A task of `eval.tasks` needs only the same actions, policy layers and "
    "normalisers. With an `entity` axis and shared parameters, it may have more agents.",
)

CURRICULUM, TASKS = "env.curriculum", "eval.tasks"
_OF_TASKS = (
    "env",
    "agents",
    "dims",
    "specs",
    "policies",
    "eval.policies",
    "eval.episodes",
    "eval.max_steps",
)
_NOT_IN_VARIANTS = (CURRICULUM, TASKS, "eval.score", "eval.video", "checkpoint", "init")
TASK_NAME = re.compile(r"[\w-]{1,64}")
Planner = Callable[[Config], Verdict]


class StageEntry(Options):
    """An entry of `env.curriculum`, apart from its key `from`."""

    args: dict[str, Any] | None = None
    """Arguments of the env, which are laid over `env.args` during this stage."""


class _Stage(StageEntry):
    __annotations__ = {"from": Annotated[int, Field(ge=0)]}  # a keyword cannot name an attribute


def with_variants(findings: Findings, plan: Plan, replan: Planner) -> Plan:
    """Returns the Plan with its curriculum and its evaluation tasks, and reports their errors."""
    stages, tasks = list(_stages(findings, plan, replan)), dict(_tasks(findings, plan, replan))
    if stages and plan.env:
        plan = plan.replace(env=plan.env.replace(curriculum=stages))
    return plan.replace(evaluation=plan.evaluation.replace(tasks=tasks)) if tasks else plan


def _stages(findings: Findings, plan: Plan, replan: Planner) -> Iterator[CurriculumStage]:
    keys = [f"{CURRICULUM}.{index}" for index, _ in children(findings.config.value(CURRICULUM))]
    if keys and plan.dataset:
        message = "a run that learns from a dataset has no curriculum"
        findings.add(WRONG_VALUE(message, CURRICULUM, "dataset.path", help="remove it"))
        return
    starts = {
        key: getattr(stage, "from")
        for key in keys
        if (stage := read_options(findings, _Stage, key))
    }
    for (_, previous), (key, start) in pairwise(starts.items()):
        if start <= previous:
            findings.wrong_value(f"{key}.from", f"should be above {previous:,}, the stage before")
    batches = [-(-start // plan.frames_per_batch) for start in starts.values()]
    for (key, start), (first, end) in zip(
        starts.items(), pairwise([*batches, plan.iterations]), strict=True
    ):
        if first >= min(end, plan.iterations):
            message = f"no batch of the run's {plan.total_frames:,} frames begins in this stage"
            findings.add(UNUSED(message, f"{key}.from", "collector.total_frames"))
        variant = _plan_variant(findings, replan, key, {"env.args": f"{key}.args"})
        if variant is None or variant.env is None:
            continue
        if notes := changes(_declared(plan), _declared(variant)):
            fix = "declare sizes that fit every stage, and have the env pad its values to them"
            message = "this stage changes the env's shapes"
            findings.add(MISFIT_VARIANT(message, key, notes=abridged(notes, 4), help=fix))
        yield CurriculumStage(start=start, args=variant.env.source.args, twin=variant.env.twin)


def _declared(plan: Plan) -> dict[str, str]:
    specs = plan.specs("env").items()
    return {f"`{key}`": f"{spec} {as_yaml(spec)}" for key, spec in specs if not under(key, "next")}


def _tasks(findings: Findings, plan: Plan, replan: Planner) -> Iterator[tuple[str, Plan]]:
    config = findings.config
    for name, task in children(config.value(TASKS)):
        key = f"{TASKS}.{name}"
        if not plan.evaluation.episodes:
            findings.add(UNUSED("this run has no evaluation", TASKS, "eval.episodes"))
        elif not TASK_NAME.fullmatch(name) or name in plan.groups:
            message = f"a task cannot be called `{name}`, as the name becomes part of its metrics'"
            fix = "use letters, digits, `_` and `-`, and not the name of a group"
            findings.add(WRONG_VALUE(message, key, help=fix))
        elif task is not None and _has_only_task_keys(findings, key):
            sections = {section: f"{key}.{section}" for section in _OF_TASKS}
            if variant := _plan_variant(findings, replan, key, sections):
                for notes in task_problems(variant, plan):
                    message = f"the trained policy does not fit the task `{name}`"
                    findings.add(MISFIT_VARIANT(message, key, notes=abridged(notes, 6)))
                yield name, _as_task(variant, config, key)


def _has_only_task_keys(findings: Findings, key: str) -> bool:
    for inner, value in walk(findings.config.value(key), ""):
        is_allowed = inner in ("", "eval") or any(under(inner, section) for section in _OF_TASKS)
        if not is_allowed or under(inner, CURRICULUM):
            fix = f"a task may set {listing(_OF_TASKS)}"
            findings.add(WRONG_VALUE(f"a task cannot change `{inner}`", f"{key}.{inner}", help=fix))
            return False
        if inner in ("env", "eval") and not isinstance(value, dict):
            fix = "write the keys that differ, or use `shapewright eval RUN` with overrides"
            findings.wrong_value(f"{key}.{inner}", "should be a mapping", fix)
            return False
    return True


def _as_task(variant: Plan, config: Config, key: str) -> Plan:
    """Returns a task's Plan to store. Its policies get the keys of the run's own config."""

    def located(policies: tuple[FixedPlan, ...]) -> list[FixedPlan]:
        own = [config.value(f"{key}.{fixed.key}.run") is not MISSING for fixed in policies]
        return [
            p.replace(key=f"{key}.{p.key}") if is_own else p
            for p, is_own in zip(policies, own, strict=True)
        ]

    return variant.with_folders(()).replace(
        config={"eval": variant.config.get("eval")},
        defaults={},
        policies=located(variant.policies),
        evaluation=variant.evaluation.replace(policies=located(variant.evaluation.policies)),
    )


def _plan_variant(
    findings: Findings, replan: Planner, key: str, sections: dict[str, str]
) -> Plan | None:
    """Plans the config with the variant at `key`, and reports what only the variant has.

    `sections` maps each key that the variant may change to the key that holds its new value.
    """
    config = findings.config
    try:
        verdict = replan(_variant_config(config, sections))
    except Fault as fault:
        verdict = Verdict(tuple(map(config.locate, fault.diagnostics)))
    known = {(diagnostic.code, diagnostic.keys) for diagnostic in findings.diagnostics}
    # As for `env.args`, whoever declares the specs beside the variant has accounted for it.
    is_declared = config.layer("specs") >= config.layer(key)

    def is_news(diagnostic: Diagnostic) -> bool:
        is_accounted = is_declared and diagnostic.code == UNACCOUNTED.id
        return not is_accounted and (
            diagnostic.severity == "error" or (diagnostic.code, diagnostic.keys) not in known
        )

    for diagnostic in filter(is_news, verdict.diagnostics):
        findings.diagnostics.append(replace(diagnostic, notes=(*diagnostic.notes, f"in `{key}`")))
    return verdict.plan


def _variant_config(config: Config, sections: dict[str, str]) -> Config:
    written = config.written.next_layer()
    for section, source in sections.items():
        value = select(config.written.tree, source := config.canonical(source))
        if value is MISSING or (isinstance(value, str) and ALIAS.fullmatch(value)):
            value = config.printable_value(source)
        if value is MISSING or (value is None and section == "env.args"):
            continue
        keys = {
            inner: config.origin(source + inner.removeprefix(section))
            for inner, _ in walk(value, section)
        }
        for part in reversed(section.split(".")):
            value = {part: value}
        written.merge(Document(value, {inner: origin for inner, origin in keys.items() if origin}))
    for key in _NOT_IN_VARIANTS:
        holder, _, name = key.rpartition(".")
        parent = select(written.tree, holder) if holder else written.tree
        if isinstance(parent, dict):
            parent.pop(name, None)
    return replace(config, written=written, resolved=resolve(written.tree))
