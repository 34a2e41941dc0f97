"""Checks one config, a sweep, or many files. An error that several share is reported once."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from shapewright.checker import Verdict
from shapewright.checker.resources import launched_as, on_another_machine
from shapewright.config import Config, Loader
from shapewright.config.snapshot import as_file
from shapewright.config.source import SUFFIXES, shipped_study
from shapewright.config.sweeps import SweepSettings, sweep_settings
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import has_errors
from shapewright.plan import Plan
from shapewright.preflight.direction import search_overrides
from shapewright.preflight.study_files import StudyFile, is_whole_study
from shapewright.runs.importing import runtime_imported
from shapewright.runs.planning import check_config
from shapewright.shapes.batches import agent_axes

Argument = str | Path | Sequence[str] | Mapping[str, Any]
Builds = dict[str, list[Diagnostic]]
"""A cache of the diagnostics of `check --build`, keyed by a description of what was built."""


@dataclass(frozen=True)
class Report:
    """What `check` found."""

    configs: int
    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    """The checked config's Plan. None if several configs were checked, or there is an error."""
    remarks: tuple[str, ...] = ()
    """Notes for the user, such as how much of a dataset was read or which presets were used."""

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not has_errors(self.diagnostics)

    def __bool__(self) -> bool:
        return self.ok


class CheckTarget(NamedTuple):
    """A config to check, or a sweep of them."""

    loader: Loader
    overrides: Sequence[str]
    name: str = ""
    """What diagnostics call this config when several are checked."""
    remark: str | None = None


def split(arguments: Iterable[Argument]) -> tuple[list[Path], list[str]]:
    """Splits arguments into file paths and overrides such as `env=kaz`.

    A dict becomes an experiment file. An existing YAML file is a path even if its name has `=`.
    """
    paths, overrides = [], []
    for argument in arguments:
        argument = as_file(argument) if isinstance(argument, Mapping) else argument
        items = [argument] if isinstance(argument, str | Path) else argument
        for item in items:
            is_override = isinstance(item, str) and ("=" in item or item.startswith(("~", "+")))
            is_file = str(item).endswith(SUFFIXES) and os.path.exists(item)  # noqa: PTH110
            if is_override and not is_file:
                overrides.append(str(item))
            else:
                is_there = os.path.exists(item)  # noqa: PTH110
                paths.append((None if is_there else shipped_study(Path(item))) or Path(item))
    return paths, overrides


def check_all(subjects: Iterable[CheckTarget], *, build: bool = False) -> Report:
    """Checks every config. With `build`, also builds the networks of each valid config."""
    builds: Builds | None = {} if build else None
    by_cause: dict[tuple[object, ...], tuple[Diagnostic, list[str]]] = {}
    configs, last, remarks = 0, None, []
    for subject in subjects:
        remarks.append(subject.remark)
        for name, last in _verdicts(subject, builds):
            configs += 1
            remarks.append(last.remark)
            for diagnostic in last.diagnostics:
                place = diagnostic.origin if diagnostic.file or not diagnostic.keys else None
                cause = (diagnostic.code, diagnostic.keys or diagnostic.message, place)
                by_cause.setdefault(cause, (diagnostic, []))[1].append(name)
    diagnostics = tuple(_counted(first, names, configs) for first, names in by_cause.values())
    plan = last.plan if last and configs == 1 else None
    return Report(configs, diagnostics, plan, tuple(dict.fromkeys(filter(None, remarks))))


def compose_and_check(
    loader: Loader, overrides: Sequence[str], builds: Builds | None = None
) -> Verdict:
    try:
        verdict = check_config(config := loader.compose(overrides))
        return verdict if builds is None else _with_build(verdict, config, builds)
    except Fault as fault:
        return Verdict(fault.diagnostics)


@contextmanager
def on_jobs_machine(settings: SweepSettings) -> Iterator[None]:
    """Makes checks in the block assume the memory and process count of a sweep's jobs."""
    memory = nullcontext() if settings.is_local else on_another_machine(settings.job_gib)
    with memory, launched_as(settings.nodes * settings.tasks_per_node, settings.tasks_per_node):
        yield


def _verdicts(subject: CheckTarget, builds: Builds | None) -> Iterator[tuple[str, Verdict]]:
    loader, overrides, name, _ = subject
    try:
        if is_whole_study(loader, overrides):
            yield from _study_verdicts(StudyFile(loader, overrides), builds)
            return
        settings = sweep_settings(loader, overrides)
        points = settings.points(loader)
    except Fault as fault:
        yield name, Verdict(fault.diagnostics)
        return
    shared: tuple[Diagnostic, ...] = ()
    try:
        search_overrides(loader, settings)
    except Fault as fault:
        shared = fault.diagnostics
    for point in points:
        with on_jobs_machine(settings):
            verdict = compose_and_check(loader, point, builds)
        varied = [text for text in point if text not in overrides]
        verdict = Verdict((*verdict.diagnostics, *shared)) if shared else verdict
        yield " ".join(filter(None, [name, *varied])), verdict


def _study_verdicts(study: StudyFile, builds: Builds | None) -> Iterator[tuple[str, Verdict]]:
    """Yields one verdict for each pair of a task and a method."""
    settings, shared = sweep_settings(study.loader, study.overrides), study.warnings
    plans: dict[str, Plan] = {}
    for pair in study.pairs:
        diagnostics, shared = list(shared), ()
        try:
            with on_jobs_machine(settings):
                for point in study.points(pair):
                    verdict = compose_and_check(study.loader, point, builds)
                    diagnostics += verdict.diagnostics
                    if verdict.plan:
                        plans.setdefault(pair.method, verdict.plan)
        except Fault as fault:
            diagnostics += fault.diagnostics
        if pair.method == list(study.design.methods)[-1]:
            diagnostics, plans = [*diagnostics, *study.fairness_warnings(pair.task, plans)], {}
        located = {(d.code, d.keys or d.message): study.located(d, pair) for d in diagnostics}
        yield f"{pair.method} on {pair.task}", Verdict(tuple(located.values()))


def _counted(diagnostic: Diagnostic, names: list[str], configs: int) -> Diagnostic:
    if configs == 1 or (len(names) == 1 and names[0] in ("", diagnostic.file)):
        return diagnostic
    note = f"in `{names[0]}`"
    if len(names) > 1:
        note = f"in {len(names):,} of {configs:,} configs, first {note}"
    return replace(diagnostic, notes=(*diagnostic.notes, note))


def _with_build(verdict: Verdict, config: Config, builds: Builds) -> Verdict:
    """Builds the networks of a verdict's Plan, and adds any resulting diagnostics."""
    if (plan := verdict.plan) is None:
        return verdict
    learners: list[object] = [plan.specs("sample")] if plan.has_users_losses else []
    for group, learning in plan.learning.items():
        recipe = learning.recipe if plan.has_users_losses else learning.recipe["_target_"]
        learners.append((group, learning.networks, learning.learner, recipe))
    wrappers = plan.env.source.wrappers if plan.env else ()
    key = repr((learners, wrappers, plan.scripts, plan.folders, agent_axes(plan.specs("env"))))
    if key not in builds:
        with runtime_imported():
            from shapewright.learning.trial import try_build
        with redirect_stdout(sys.stderr):  # what a module prints must not land in the JSON
            builds[key] = try_build(plan)
    diagnostics = (*verdict.diagnostics, *map(config.locate, builds[key]))
    return replace(verdict, diagnostics=diagnostics, plan=None if has_errors(diagnostics) else plan)
