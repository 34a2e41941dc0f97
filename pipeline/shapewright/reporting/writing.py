"""Reads a folder of runs, and writes the report's files."""

import csv
import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.diagnostics.wording import abridged, listing
from shapewright.outputs import Output, write_all
from shapewright.reporting.comparison import compared, summary_notes, task_scores
from shapewright.reporting.figure import curves_figure, heat_maps, render, summary_figure
from shapewright.reporting.grouping import Config, configs_of, unverified
from shapewright.reporting.matches import Pairing, read_matches
from shapewright.reporting.measures import measures_of
from shapewright.reporting.page import as_html
from shapewright.reporting.runs import find_runs, natural
from shapewright.reporting.settings import plain
from shapewright.reporting.table import as_csv, as_latex, comparison_csv, curves_csv
from shapewright.reporting.tasks import known_names, renamed, tunings_of, with_tasks

_MOST_MATCHES = 12
_MATCHES = re.compile(r"matches(-\d+)?\.csv")
_OCCASIONAL_FILES = {"summary.png", "summary.pdf", "summary.csv", "matches.png", "matches.pdf"}
"""Files that only some reports have. Stale copies from an earlier report are removed."""


@dataclass(frozen=True)
class Written:
    """The files of a report, and the configs that it shows."""

    files: tuple[Path, ...]
    configs: tuple[Config, ...]
    notes: tuple[str, ...]
    """Warnings to print: what the summary omits, and options that differ but are in no label."""


def write_report(
    folder: Path, out: Path, metrics: Sequence[str] = (), names: Mapping[str, str] | None = None
) -> Written:
    """Writes the report of the runs in `folder` to `out`.

    `metrics` are shown besides the default ones, and `names` renames tasks, methods and metrics.
    Raises a Fault if there is no run, no such metric, or if writing would destroy another file.
    """
    runs = find_runs(folder)
    if not runs:
        note = "a run is a folder with `plan.json`, `metrics.jsonl` or `outcome.json`"
        fix = "name a run, a sweep, or a folder above them, such as `outputs` or `multirun`"
        raise Fault(FOLDER_UNUSABLE(plain(f"`{folder}` holds no run"), notes=[note], help=fix))
    logged = {name for run in runs for line in run.lines for name in line} if metrics else set()
    for name in metrics:
        if name not in logged:
            message, fix = f"no run has logged `{name}`", suggest(name, sorted(logged))
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(fix)))
    names = {plain(old): plain(new) for old, new in (names or {}).items()}
    configs = with_tasks(configs_of(runs))
    if names:
        mains = [measure for task in task_scores(configs) for measure in (task.final, task.curve)]
        shown = [measure.metric for measure in (*measures_of(configs, metrics), *mains)]
        names = known_names(configs, names, shown)
        configs = renamed(configs, names)
    contents, notes = _contents(folder, configs, metrics, names)
    _write(folder, out, contents)
    if keys := list(dict.fromkeys(key for tuning in tunings_of(configs) for key in tuning.values)):
        notes.insert(0, f"the compared configs also differ in {', '.join(abridged(keys))}")
    files = tuple(out / name for name in contents)
    return Written(files, tuple(configs), (*notes, *unverified(configs)))


def _write(folder: Path, out: Path, contents: Mapping[str, bytes]) -> None:
    """Writes the files. Overwrites only those of an earlier report of the same folder."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"the report cannot be written to `{error.filename or out}`: {error.strerror}"
        fix = "name another folder with `--out`"
        raise Fault(FOLDER_UNUSABLE(plain(message), help=fix)) from None
    # The path is relative, so the report is still recognised after it moves with its runs.
    subject = f"report of {os.path.relpath(folder.resolve(), out.resolve())}"
    outputs = {Output(out / name, subject): content for name, content in contents.items()}
    if foreign := [output.path.name for output in outputs if not output.is_free()]:
        message = f"the report would replace {listing(foreign)} in `{out}`"
        note = "a report replaces only the unedited files of an earlier report of the same folder"
        fix = "move those files away, or name another folder with `--out`"
        raise Fault(FOLDER_UNUSABLE(plain(message), notes=[note], help=fix))
    write_all(outputs)
    for name in _OCCASIONAL_FILES.difference(contents):
        Output(out / name, subject).remove()


def _contents(
    folder: Path, configs: Sequence[Config], metrics: Sequence[str], names: Mapping[str, str]
) -> tuple[dict[str, bytes], list[str]]:
    """Returns the report's files by name, and notes on what its cross-task summary leaves out."""
    measures, tasks = measures_of(configs, metrics), task_scores(configs)
    figures = {"curves": render(lambda: curves_figure(measures, configs, names))}
    texts = {"scores.csv": as_csv(measures, configs), "curves.csv": curves_csv(measures)}
    if comparison := compared(tasks):
        figures["summary"] = render(lambda: summary_figure(tasks, comparison, names))
        texts["summary.csv"] = comparison_csv(comparison)
    texts["scores.tex"] = as_latex(tasks, comparison, names)
    matches, unread = _matches_in(folder)
    if matches:
        figures["matches"] = render(lambda: heat_maps(matches))
    title = "/".join(folder.resolve().parts[1:][-2:])
    pngs = {name: b64encode(formats["png"]).decode() for name, formats in figures.items()}
    notes = summary_notes(configs, tasks, comparison)
    page = as_html(title, measures, configs, pngs, notes, unread)
    contents = {"report.html": page.encode(errors="backslashreplace")}
    for name, formats in figures.items():
        contents |= {f"{name}.{suffix}": content for suffix, content in formats.items()}
    return contents | {name: text.encode() for name, text in texts.items()}, notes


def _matches_in(folder: Path) -> tuple[dict[str, list[Pairing]], list[str]]:
    """Returns the rows of each `matches.csv` under a folder, and a note for each skipped file."""
    matches: dict[str, list[Pairing]] = {}
    unread = []
    paths = [path for path in folder.rglob("matches*.csv") if _MATCHES.fullmatch(path.name)]
    for path in sorted(paths, key=lambda path: natural(str(path.with_suffix("")))):
        name = path.relative_to(folder).as_posix()
        if len(matches) == _MOST_MATCHES:
            unread.append(f"{name} is not drawn: a report has {_MOST_MATCHES} matches at most")
            continue
        try:
            matches[name] = read_matches(path)
        except (OSError, ValueError, csv.Error):
            unread.append(f"{name} is not drawn: it is not as `match` has written it")
    return matches, unread
