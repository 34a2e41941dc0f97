"""Reads a folder of runs, and writes the report's files."""

import csv
import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import inf
from pathlib import Path

from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.diagnostics.wording import abridged, listing
from shapewright.outputs import Output, write_all
from shapewright.plan import Goal
from shapewright.reporting.baselines import with_baselines
from shapewright.reporting.comparison import TaskScores, compared, summary_notes, task_scores
from shapewright.reporting.figure import Width, curves_figure, render, summary_figure
from shapewright.reporting.grouping import Config, configs_of, group_by, unverified
from shapewright.reporting.heat_maps import heat_maps
from shapewright.reporting.matches import Pairing, read_matches
from shapewright.reporting.measures import Measure, for_group, measures_of
from shapewright.reporting.names import known_names, metric_title, renamed, with_titles
from shapewright.reporting.page import as_html
from shapewright.reporting.runs import Run, find_runs, natural
from shapewright.reporting.settings import plain
from shapewright.reporting.table import as_csv, as_latex, comparison_csv, curves_csv
from shapewright.reporting.tasks import tunings_of, with_tasks
from shapewright.tracking.run_files import files_under

_MOST_MATCHES = 12
_MATCHES = re.compile(r"matches(-\d+)?\.csv")
_OCCASIONAL_FILES = ("summary.*", "matches.png", "matches.pdf", "curves-*")
"""Files that only some reports have. Stale copies from an earlier report are removed."""


@dataclass(frozen=True)
class ReportOptions:
    """What a report shows. The arguments of `shapewright.report` document the fields."""

    metrics: Sequence[str]
    names: Mapping[str, str]
    score: str | None
    goal: Goal | None
    ranges: Mapping[str, tuple[float, float]]
    width: Width | None
    baselines: Sequence[Path] = ()

    @property
    def requested(self) -> list[str]:
        return [*filter(None, [self.score]), *self.metrics]


@dataclass(frozen=True)
class Written:
    """The files of a report, and the configs that it shows."""

    files: tuple[Path, ...]
    configs: tuple[Config, ...]
    notes: tuple[str, ...]
    """Warnings to print: what the summary omits, and options that differ but are in no label."""


def write_report(folder: Path, out: Path, options: ReportOptions) -> Written:
    """Writes the report of the runs in `folder` to `out`.

    Raises a Fault if there is no run, no such metric, or if writing would destroy another file.
    """
    runs = find_runs(folder)
    if not runs:
        note = "a run is a folder with `plan.json`, `metrics.jsonl` or `outcome.json`"
        fix = "name a run, a sweep, or a folder above them, such as `outputs` or `multirun`"
        raise Fault(FOLDER_UNUSABLE(plain(f"`{folder}` holds no run"), notes=[note], help=fix))
    _require_logged(runs, options.requested)
    configs = with_titles(with_baselines(with_tasks(configs_of(runs)), options.baselines, folder))
    if names := {plain(old): plain(new) for old, new in options.names.items()}:
        mains = [
            m for task in task_scores(configs, options.score) for m in (task.final, task.curve)
        ]
        measures = (*measures_of(configs, options.requested), *mains)
        names = known_names(
            configs, names, [n for m in measures for n in (m.metric, m.pattern, m.title({}))]
        )
        configs = renamed(configs, names)
    contents, notes = _contents(folder, configs, replace(options, names=names))
    _write(folder, out, contents)
    tunings = tunings_of([config for config in configs if not config.reference.place])
    if keys := list(dict.fromkeys(key for tuning in tunings for key in tuning.values)):
        notes.insert(0, f"the compared configs also differ in {', '.join(abridged(keys))}")
    warnings = [
        plain(f"warning[{w.code}] in {run.name}: {w.message}") for run in runs for w in run.warnings
    ]
    files = tuple(out / name for name in contents)
    return Written(files, tuple(configs), (*notes, *unverified(configs), *abridged(warnings)))


def _require_logged(runs: Sequence[Run], metrics: Sequence[str]) -> None:
    logged = {name for run in runs for line in run.lines for name in line} if metrics else set()
    groups = {group for run in runs if run.plan for group in run.plan.groups}
    patterns = {name.replace(f"{group}/", "GROUP/") for name in logged for group in groups}
    for name in metrics:
        if logged.isdisjoint(for_group(name, group) for group in groups):
            message, fix = (
                f"no run has logged `{name}`",
                suggest(name, sorted(patterns if "GROUP" in name else logged)),
            )
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(fix)))


def _main_scores(configs: Sequence[Config], options: ReportOptions) -> list[TaskScores]:
    """Returns each task's main score. Raises a Fault if its direction or a range is unusable."""
    titles = dict.fromkeys(name for c in configs for name in (c.task_title, c.task))
    for task, (low, high) in options.ranges.items():
        if task not in titles:
            message = f"a range is given for `{task}`, and the report has no such task"
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(suggest(task, titles))))
        if not 0 < high - low < inf:
            raise Fault(
                FOLDER_UNUSABLE(plain(f"the range of `{task}` must have its lower end first"))
            )
    tasks = task_scores(configs, options.score, options.goal, options.ranges)
    if any(task.goal is None for task in tasks):
        message = f"the report cannot know whether a higher `{options.score}` is better"
        raise Fault(FOLDER_UNUSABLE(plain(message), help="add `--goal max` or `--goal min`"))
    return tasks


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
    for path in [path for pattern in _OCCASIONAL_FILES for path in out.glob(pattern)]:
        if path.name not in contents:
            Output(path, subject).remove()


def _contents(
    folder: Path, configs: Sequence[Config], options: ReportOptions
) -> tuple[dict[str, bytes], list[str]]:
    """Returns the report's files by name, and notes on what its cross-task summary leaves out."""
    names, width = options.names, options.width
    measures, tasks = measures_of(configs, options.requested), _main_scores(configs, options)
    figures = {
        name: render(partial(curves_figure, panels, names, width))
        for name, panels in _curve_figures(measures, tasks).items()
    }
    texts = {"scores.csv": as_csv(measures, configs), "curves.csv": curves_csv(measures)}
    if comparison := compared(tasks):
        figures["summary"] = render(lambda: summary_figure(comparison, width))
        texts["summary.csv"] = comparison_csv(comparison)
    tables = [tasks, *filter(None, (task_scores(configs, metric) for metric in options.metrics))]
    texts["scores.tex"] = as_latex(configs, tables, comparison, names)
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


def _curve_figures(
    measures: Sequence[Measure], tasks: Sequence[TaskScores]
) -> dict[str, list[Measure]]:
    """Returns each figure's panels by its file's stem. The figure `curves` has the score."""
    by_pattern = group_by(measures, lambda measure: measure.pattern)
    # Where no run has finished, there is no score, but there may be curves to look at.
    scored = {task.final.task: task.curve for task in tasks}
    first = {task: panels[0] for task, panels in group_by(measures, lambda m: m.task).items()}
    figures = {
        "curves": [
            _with_partial(scored.get(task, panel), measures) for task, panel in first.items()
        ]
    }
    main = [(measure.task, measure.pattern) for measure in figures["curves"]]
    for pattern, panels in by_pattern.items():
        if [(measure.task, measure.pattern) for measure in panels] != main:
            stem = (
                "curves-"
                + re.sub(r"[^a-z0-9]+", "-", metric_title(pattern).lower()).strip("-")[:80]
            )
            stems = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            figures[next(name for name in stems if name not in figures)] = panels
    return figures


def _with_partial(score: Measure, measures: Sequence[Measure]) -> Measure:
    """Returns the one logged metric that a score consists of, if so, as it has every config."""
    same = [m for m in measures if m.task == score.task and score.pattern in (m.pattern, m.metric)]
    return same[0] if len(same) == 1 else score


def _matches_in(folder: Path) -> tuple[dict[str, list[Pairing]], list[str]]:
    """Returns the rows of each `matches.csv` under a folder, and a note for each skipped file."""
    matches: dict[str, list[Pairing]] = {}
    unread = []
    paths = [path for path in files_under(folder, "*.csv") if _MATCHES.fullmatch(path.name)]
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
