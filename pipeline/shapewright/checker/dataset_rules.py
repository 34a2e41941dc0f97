"""Checks the `dataset` section: finds the files, and compares their first rows with the specs."""

import glob
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, inf
from pathlib import Path

from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import UNKNOWN_KEY, Findings
from shapewright.checker.reading import choose
from shapewright.checker.sections import DatasetSection
from shapewright.component import DatasetFormat
from shapewright.diagnostics import Fault, listing, run_codes, suggest
from shapewright.diagnostics.run_codes import ROWS_DIFFER, UNREADABLE_DATA, UNVERIFIED
from shapewright.plan import COLUMNS, DatasetHead, DataSource
from shapewright.registry import components
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.spec import paired_bounds

_PATH = "dataset.path"
_UNREAD_STEPS = 100_000
_COPIED_OPTIONS = {"columns", "policies", "clip_actions", "unpack_limit", "check_continuity"}

HeadReader = Callable[[DataSource, Specs], DatasetHead]
"""Reads a dataset's first rows. It is passed in, because the checker must not import numpy."""


@dataclass(frozen=True)
class DatasetSummary:
    """What the checker learnt of a dataset: its files, their specs, and its (estimated) length."""

    source: DataSource | None
    steps: int = _UNREAD_STEPS
    is_counted: bool = False
    specs: dict[str, Spec] = field(default_factory=dict)
    remark: str | None = None
    """A line for the user, such as "read all 500 steps of the dataset"."""


def inspect_dataset(
    findings: Findings, experiment: Experiment, read_head: HeadReader | None, steps: int | None
) -> DatasetSummary:
    """Finds the dataset's files and checks their first rows. `steps` is its length, if known."""
    source = _data_source(findings, experiment, experiment.dataset) if experiment.dataset else None
    data = DatasetSummary(source)
    if source is None or not experiment.specs_are_valid:
        return data
    if read_head:
        data = _summarise(findings, source, experiment.step_specs, read_head)
    return replace(data, steps=steps, is_counted=True) if steps else data


def _data_source(
    findings: Findings, experiment: Experiment, section: DatasetSection
) -> DataSource | None:
    step, env = experiment.step_specs, experiment.env
    needs_outcomes = experiment.algorithms.needs_outcomes
    formats, groups = components(DatasetFormat), list(agent_axes(step))
    for policy, group in section.policies.items():
        if groups and group not in groups:
            message = f"`agents` has no group `{group}`, or it has no agents"
            key = f"dataset.policies.{policy}"
            findings.reject(ROWS_DIFFER(message, key, help=suggest(group, groups)))
    for group in groups:
        action = step.get(f"{group}.action")
        if section.actions == "normalised" and action and _is_unbounded(action):
            findings.wrong_value("dataset.actions", f"the action of `{group}` has no bounds")
    _check_columns(findings, section)
    if section.format and not choose(findings, formats, "dataset.format"):
        return None
    by_suffix = {suffix: name for name in formats for suffix in formats[name].suffixes}
    files = {}
    absolute, paths = _find_files(findings, section)
    for path in paths:
        indexed = (name for name in formats if formats[name].index_of(path.parent) == path)
        if not (name := section.format or next(indexed, by_suffix.get(path.suffix.lower()))):
            message = f"the suffix of `{path.name}` says nothing of its format"
            fix = f"set `dataset.format` to {listing(formats, 'or')}, or leave the file out"
            findings.reject(UNREADABLE_DATA(message, _PATH, help=fix))
            return None
        if section.columns and formats[name].has_own_names:
            findings.wrong_value("dataset.columns", f"a {name} dataset has names of its own")
        files[str(path)] = name
    if not findings.is_valid("dataset"):
        return None
    return DataSource(
        path=absolute,
        files=files,
        readers={name: formats[name]().reader() for name in dict.fromkeys(files.values())},
        actions=section.actions or "env",
        ignore_columns=tuple(section.ignore_columns),
        needs_outcomes=needs_outcomes,
        time_limit=env.stated_time_limit if env and needs_outcomes else None,
        episode_end=section.episode_end if needs_outcomes else None,
        **section.model_dump(include=_COPIED_OPTIONS),
    )


def _check_columns(findings: Findings, section: DatasetSection) -> None:
    for standard, in_file in section.columns.items():
        if standard not in COLUMNS:
            key, swapped = f"dataset.columns.{standard}", f"write `{in_file}: {standard}`"
            fix = swapped if in_file in COLUMNS else suggest(standard, COLUMNS)
            findings.reject(UNKNOWN_KEY(f"no column is read as `{standard}`", key, help=fix))
        if in_file in section.ignore_columns:
            findings.wrong_value("dataset.ignore_columns", f"`dataset.columns` reads `{in_file}`")


def _summarise(
    findings: Findings, source: DataSource, step: Specs, read_head: HeadReader
) -> DatasetSummary:
    """Compares the dataset's first rows with the specs, and estimates its length from them."""
    try:
        head = read_head(source, step)
    except ModuleNotFoundError as error:
        message = f"the data was not looked at: the package `{error.name}` is not installed"
        findings.add(UNVERIFIED(message, _PATH, help=f"run `pip install {error.name}`"))
        return DatasetSummary(source)
    except Fault as fault:
        for problem in fault.diagnostics:
            message = f"the data was not looked at: {problem.message}"
            warning = UNVERIFIED(message, _PATH, help=problem.help)
            findings.add(warning if problem.code == run_codes.MACHINE_LACKS.id else problem)
        return DatasetSummary(source)

    for warning in head.warnings:
        findings.add(warning)
    steps, remark = ceil(head.steps / head.share), f"read all {head.steps:,} steps of the dataset"
    if head.share != 1:
        remark = (
            f"read only the head of the dataset, {head.steps:,} of about {steps:,} steps; "
            "a run checks every row"
        )
    return DatasetSummary(source, steps, head.share == 1, head.forms, remark)


def _is_unbounded(action: Spec) -> bool:
    bounds = paired_bounds(action.low, action.high)
    return action.kind == "continuous" and any(high - low == inf for low, high in bounds)


def _find_files(findings: Findings, section: DatasetSection) -> tuple[str, list[Path]]:
    """Returns `dataset.path` made absolute, and the data files that it matches."""
    folders = findings.config.places(_PATH)
    try:
        pattern = Path(section.path).expanduser()
        for folder in folders:
            absolute, matches = str(folder / pattern), [folder / pattern]
            if not matches[0].exists():
                absolute = str(Path(glob.escape(str(folder))) / pattern)
                globbed = map(Path, glob.glob(absolute, recursive=True))  # noqa: PTH207
                matches = [match for match in globbed if not match.name.startswith("_")]
            files = [f for match in matches for f in _data_files(findings, match, section.format)]
            if files:
                return absolute, sorted({file.resolve() for file in files})
    except (OSError, ValueError, RuntimeError) as error:
        findings.wrong_value(_PATH, f"it cannot be looked for: {error}")
        return "", []
    notes = [] if pattern.is_absolute() else [f"it was looked for in {listing(folders)}"]
    message = f"there is no dataset at `{findings.config.printable_value(_PATH)}`"
    findings.reject(UNREADABLE_DATA(message, _PATH, notes=notes))
    return "", []


def _data_files(findings: Findings, path: Path, format_name: str | None) -> list[Path]:
    """Returns the data files in the folder `path`, or `path` itself if it is a file."""
    if not path.is_dir():
        return [path]
    formats, entries = components(DatasetFormat), list(path.rglob("*"))
    folders = [path, *filter(Path.is_dir, entries)]
    if indexes := {i for f in folders for fmt in formats.values() if (i := fmt.index_of(f))}:
        return list(indexes)
    names = [format_name] if format_name else formats
    suffixes = {suffix for name in names for suffix in formats[name].suffixes}
    files = [
        file
        for file in filter(Path.is_file, entries)
        if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    matching = [file for file in files if file.suffix.lower() in suffixes]
    others = sorted(file.name for file in files if file.suffix.lower() not in suffixes)
    if matching and others:
        some = listing(others[:3]) + (f", and {len(others) - 3} more" if others[3:] else "")
        message = f"`{path.name}` also holds {some}, which is not read"
        fix = "name the files with a glob, such as `FOLDER/*.json`"
        findings.add(UNVERIFIED(message, _PATH, help=fix))
    return matching or (files if format_name else [])
