"""Reads a folder of runs, and writes the report's files."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.diagnostics import Fault, offer
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.report.figure import as_png
from shapewright.report.grouping import Config, configs_of
from shapewright.report.heat_map import heat_maps
from shapewright.report.matches import MATCHES, Pairing, read_matches
from shapewright.report.measures import measures_of
from shapewright.report.page import as_html
from shapewright.report.runs import Run, find_runs
from shapewright.report.table import as_csv
from shapewright.report.text import plain

_MOST_MATCHES = 12


@dataclass(frozen=True)
class Written:
    """The files of a report, and the configs that it shows."""

    files: tuple[Path, ...]
    configs: tuple[Config, ...]

    @property
    def runs(self) -> list[Run]:
        return [run for config in self.configs for run in config.runs]


def write_report(folder: Path, out: Path, metrics: Sequence[str] = ()) -> Written:
    """Writes a report, which shows `metrics` besides the usual ones.

    Raises a Fault if `folder` holds no run, or none that has one of those, or if `out` cannot be
    written to.
    """
    runs = find_runs(folder)
    if not runs:
        raise Fault(
            FOLDER_UNUSABLE(
                plain(f"`{folder}` holds no run"),
                notes=["a run is a folder with `plan.json`, `metrics.jsonl` or `outcome.json`"],
                help="name a run, a sweep, or a folder above them, such as `outputs` or `multirun`",
            )
        )
    logged = {name for run in runs for line in run.lines for name in line} if metrics else set()
    for name in metrics:
        if name not in logged:
            message, fix = f"no run has logged `{name}`", offer(name, sorted(logged))
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(fix)))
    configs = configs_of(runs)
    measures = measures_of(configs, metrics)
    png = as_png(measures, configs)
    matches, unread = _matches_in(folder)
    heat_map = heat_maps(matches) if matches else b""
    title = "/".join(folder.resolve().parts[1:][-2:])
    page = as_html(title, measures, configs, png, heat_map, unread)
    contents = {
        out / "report.html": page.encode(errors="backslashreplace"),
        out / "curves.png": png,
        out / "scores.csv": as_csv(measures, configs).encode(),
        **({out / "matches.png": heat_map} if heat_map else {}),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        message = f"the report cannot be written to `{error.filename or out}`: {error.strerror}"
        raise Fault(
            FOLDER_UNUSABLE(plain(message), help="name another folder with `--out`")
        ) from None
    return Written(tuple(contents), tuple(configs))


def _matches_in(folder: Path) -> tuple[dict[str, list[Pairing]], list[str]]:
    """Returns the results of each `match` under a folder, and why any others are not shown."""
    matches: dict[str, list[Pairing]] = {}
    unread = []
    for path in sorted(folder.rglob(MATCHES)):
        name = path.relative_to(folder).as_posix()
        if len(matches) == _MOST_MATCHES:
            unread.append(f"{name} is not drawn: a report has {_MOST_MATCHES} matches at most")
            continue
        try:
            matches[name] = read_matches(path)
        except (OSError, ValueError, csv.Error):
            unread.append(f"{name} is not drawn: it is not as `match` has written it")
    return matches, unread
