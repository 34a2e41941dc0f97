"""The `dataset` section: its files, and the head of the data against the specs."""

import glob
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil, inf
from pathlib import Path

from shapewright.checker.findings import Findings
from shapewright.checker.reading import UNKNOWN_KEY, choose, wrong_value
from shapewright.checker.sections import DatasetSection, EnvSection
from shapewright.component import DatasetFormat
from shapewright.diagnostics import Fault, listing, offer
from shapewright.diagnostics.data_codes import ROWS_DIFFER, UNREADABLE_DATA, UNVERIFIED
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.plan import COLUMNS, DatasetHead, DataSource
from shapewright.registry import components
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.spec import paired_bounds

_PATH = "dataset.path"
_UNREAD_STEPS = 100_000

HeadReader = Callable[[DataSource, Specs], DatasetHead]
"""Reading data takes numpy, so the checker is handed the function that does it."""


@dataclass(frozen=True)
class DatasetSummary:
    """What is known of the data."""

    steps: int = _UNREAD_STEPS
    is_counted: bool = False
    specs: dict[str, Spec] = field(default_factory=dict)
    remark: str | None = None
    """Says how much was read."""


def data_source(
    findings: Findings,
    section: DatasetSection,
    step: Specs,
    needs_outcomes: bool,
    env: EnvSection | None,
) -> DataSource | None:
    formats, groups = components(DatasetFormat), list(agent_axes(step))
    for policy, group in section.policies.items():
        if groups and group not in groups:
            message = f"`agents` has no group `{group}`, or it has no agents"
            key = f"dataset.policies.{policy}"
            findings.reject(ROWS_DIFFER(message, key, help=offer(group, groups)))
    for group, action in _continuous(step).items():
        bounds = paired_bounds(action.low, action.high)
        if section.actions == "normalised" and any(high - low == inf for low, high in bounds):
            wrong_value(findings, "dataset.actions", f"the action of `{group}` has no bounds")
    _check_columns(findings, section)
    if section.format and not choose(findings, formats, "dataset.format"):
        return None
    by_suffix = {suffix: name for name, each in formats.items() for suffix in each.suffixes}
    files = {}
    whole, paths = _files(findings, section, list(by_suffix))
    for path in paths:
        indexed = (name for name, each in formats.items() if each.index_of(path.parent) == path)
        if not (name := section.format or next(indexed, by_suffix.get(path.suffix.lower()))):
            message = f"the suffix of `{path.name}` says nothing of its format"
            fix = f"set `dataset.format` to {listing(formats, 'or')}, or leave the file out"
            findings.reject(UNREADABLE_DATA(message, _PATH, help=fix))
            return None
        if section.columns and formats[name].has_own_names:
            wrong_value(findings, "dataset.columns", f"a {name} dataset has names of its own")
        files[str(path)] = name
    if not findings.is_valid("dataset"):
        return None
    return DataSource(
        path=whole,
        files=files,
        readers={name: formats[name]().reader() for name in dict.fromkeys(files.values())},
        actions=section.actions or "env",
        ignore_columns=tuple(section.ignore_columns),
        needs_outcomes=needs_outcomes,
        time_limit=env.stated_time_limit if env and needs_outcomes else None,
        episode_end=section.episode_end if needs_outcomes else None,
        **section.model_dump(
            include={"columns", "policies", "clip_actions", "unpack_limit", "check_continuity"}
        ),
    )


def _check_columns(findings: Findings, section: DatasetSection) -> None:
    for ours, theirs in section.columns.items():
        if ours not in COLUMNS:
            key = f"dataset.columns.{ours}"
            fix = f"write `{theirs}: {ours}`" if theirs in COLUMNS else offer(ours, COLUMNS)
            findings.reject(UNKNOWN_KEY(f"no column is read as `{ours}`", key, help=fix))
        if theirs in section.ignore_columns:
            wrong_value(findings, "dataset.ignore_columns", f"`dataset.columns` reads `{theirs}`")


def summarise_dataset(
    findings: Findings,
    source: DataSource,
    step: Specs,
    read_head: HeadReader,
) -> DatasetSummary:
    """Compares the head of the data with the specs, and estimates the whole from it."""
    try:
        found = read_head(source, step)
    except ModuleNotFoundError as error:
        message = f"the data was not looked at: the package `{error.name}` is not installed"
        findings.add(UNVERIFIED(message, _PATH, help=f"run `pip install {error.name}`"))
        return DatasetSummary()
    except Fault as fault:
        for each in fault.diagnostics:
            is_lack = each.code == MACHINE_LACKS.id
            unread = UNVERIFIED(
                f"the data was not looked at: {each.message}", _PATH, help=each.help
            )
            findings.add(unread if is_lack else each)
        return DatasetSummary()

    for each in found.warnings:
        findings.add(each)
    if found.share == 1:
        return DatasetSummary(
            found.steps, True, found.forms, f"read all {found.steps:,} steps of the dataset"
        )
    steps = ceil(found.steps / found.share)
    remark = (
        f"read only the head of the dataset, {found.steps:,} of about {steps:,} steps; "
        "a run checks every row"
    )
    return DatasetSummary(steps, False, found.forms, remark)


def _continuous(step: Specs) -> dict[str, Spec]:
    actions = {group: step.get(f"{group}.action") for group in agent_axes(step)}
    return {group: spec for group, spec in actions.items() if spec and spec.kind == "continuous"}


def _files(
    findings: Findings, section: DatasetSection, suffixes: list[str]
) -> tuple[str, list[Path]]:
    config = findings.config
    folders = config.places(_PATH)
    try:
        pattern = Path(section.path).expanduser()
        for folder in folders:
            is_plain = (folder / pattern).exists()
            whole = str((folder if is_plain else Path(glob.escape(str(folder)))) / pattern)
            found = [whole] if is_plain else glob.glob(whole, recursive=True)  # noqa: PTH207
            places = [
                Path(each) for each in found if is_plain or not Path(each).name.startswith("_")
            ]
            inside = [
                p for each in places for p in _inside(findings, each, suffixes, section.format)
            ]
            if files := sorted({path.resolve() for path in inside}):
                return whole, files
    except (OSError, ValueError, RuntimeError) as error:
        wrong_value(findings, _PATH, f"it cannot be looked for: {error}")
        return "", []
    notes = [] if pattern.is_absolute() else [f"it was looked for in {listing(folders)}"]
    message = f"there is no dataset at `{config.shown(_PATH)}`"
    findings.reject(UNREADABLE_DATA(message, _PATH, notes=notes))
    return "", []


def _inside(findings: Findings, path: Path, suffixes: list[str], chosen: str | None) -> list[Path]:
    """A folder's data files. Names that start with `.` or `_` are the writer's bookkeeping."""
    if not path.is_dir():
        return [path]
    formats, found = components(DatasetFormat).values(), list(path.rglob("*"))
    folders = [path, *filter(Path.is_dir, found)]
    if indexes := {index for f in folders for each in formats if (index := each.index_of(f))}:
        return list(indexes)
    wanted = components(DatasetFormat)[chosen].suffixes if chosen else suffixes
    files = [
        each
        for each in found
        if each.is_file()
        and not any(p.startswith((".", "_")) for p in each.relative_to(path).parts)
    ]
    named = [each for each in files if each.suffix.lower() in wanted]
    if named and (
        others := sorted(each.name for each in files if each.suffix.lower() not in wanted)
    ):
        some = listing(others[:3]) + (f", and {len(others) - 3} more" if others[3:] else "")
        fix = "name the files with a glob, such as `FOLDER/*.json`"
        findings.add(
            UNVERIFIED(f"`{path.name}` also holds {some}, which is not read", _PATH, help=fix)
        )
    return named or (files if chosen else [])
