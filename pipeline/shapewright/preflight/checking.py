"""Checks one config, a sweep, or many files, and reports each cause once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from shapewright.checker import Verdict
from shapewright.checker.distributed import launched_as
from shapewright.checker.memory import on_another_machine
from shapewright.config import Loader
from shapewright.config.mappings import as_file
from shapewright.config.source import SUFFIXES
from shapewright.config.sweeps import SweepSettings, sweep_settings
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import has_errors
from shapewright.plan import Plan
from shapewright.preflight.builds import Builds
from shapewright.preflight.search_direction import search_overrides
from shapewright.runs.planning import check_config

Argument = str | Path | Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Report:
    """What `check` found."""

    configs: int
    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    """Set where one config was checked and it has no error."""
    remarks: tuple[str, ...] = ()
    """How much of each dataset was read, and which folders of presets were found."""

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not has_errors(self.diagnostics)

    def __bool__(self) -> bool:
        return self.ok


class Subject(NamedTuple):
    """A config to check, or a sweep of them."""

    loader: Loader
    overrides: Sequence[str]
    name: str = ""
    """How it is told apart from the others."""
    remark: str | None = None


def split(arguments: Iterable[Argument]) -> tuple[list[Path], list[str]]:
    """Tells files from overrides. A name with a `=` in it is a file only if there is one.

    A mapping is an experiment file in the working directory.
    """
    paths, overrides = [], []
    for argument in arguments:
        argument = as_file(argument) if isinstance(argument, Mapping) else argument
        for each in [argument] if isinstance(argument, str | Path) else argument:
            is_override = isinstance(each, str) and ("=" in each or each.startswith(("~", "+")))
            if is_override and not (str(each).endswith(SUFFIXES) and _exists(Path(each))):
                overrides.append(str(each))
            else:
                paths.append(Path(each))
    return paths, overrides


def check_all(subjects: Iterable[Subject], *, build: bool = False) -> Report:
    """Checks every config. With `build`, the networks of each sound one are tried too."""
    builds = Builds() if build else None
    found: dict[tuple[object, ...], tuple[Diagnostic, list[str]]] = {}
    configs, last, remarks = 0, None, []
    for subject in subjects:
        remarks += [subject.remark] if subject.remark else []
        for name, last in _verdicts(subject, builds):
            configs += 1
            remarks += [last.remark] if last.remark else []
            for diagnostic in last.diagnostics:
                place = diagnostic.origin if diagnostic.file or not diagnostic.keys else None
                cause = (diagnostic.code, diagnostic.keys or diagnostic.message, place)
                found.setdefault(cause, (diagnostic, []))[1].append(name)
    diagnostics = tuple(_counted(first, names, configs) for first, names in found.values())
    plan = last.plan if last and configs == 1 else None
    return Report(configs, diagnostics, plan, tuple(dict.fromkeys(remarks)))


def verdict_on(loader: Loader, overrides: Sequence[str], builds: Builds | None = None) -> Verdict:
    try:
        verdict = check_config(config := loader.compose(overrides))
        return builds.tried(verdict, config) if builds else verdict
    except Fault as fault:
        return Verdict(fault.diagnostics)


@contextmanager
def on_jobs_machine(settings: SweepSettings) -> Iterator[None]:
    """A block in which configs are checked for the machines that a sweep's jobs will run on."""
    with (
        nullcontext() if settings.is_local else on_another_machine(settings.job_gib),
        launched_as(settings.nodes * settings.tasks_per_node, settings.tasks_per_node),
    ):
        yield


def _verdicts(subject: Subject, builds: Builds | None) -> Iterator[tuple[str, Verdict]]:
    loader, overrides, name, _ = subject
    try:
        settings = sweep_settings(loader, overrides)
        swept = settings.points(loader)
    except Fault as fault:
        yield name, Verdict(fault.diagnostics)
        return
    try:
        search_overrides(loader, settings)
    except Fault as fault:
        shared = fault.diagnostics
    else:
        shared = ()
    for point in swept:
        with on_jobs_machine(settings):
            verdict = verdict_on(loader, point, builds)
        varied = [text for text in point if text not in overrides]
        verdict = Verdict((*verdict.diagnostics, *shared)) if shared else verdict
        yield " ".join(filter(None, [name, *varied])), verdict


def _counted(diagnostic: Diagnostic, names: list[str], configs: int) -> Diagnostic:
    if configs == 1 or (len(names) == 1 and names[0] in ("", diagnostic.file)):
        return diagnostic
    first = f"`{names[0]}`"
    note = (
        f"in {first}"
        if len(names) == 1
        else f"in {len(names):,} of {configs:,} configs, first in {first}"
    )
    return replace(diagnostic, notes=(*diagnostic.notes, note))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
