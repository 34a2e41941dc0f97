"""The command `shapewright report`, which summarises a folder of runs."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shapewright import api
from shapewright.cli.output import aligned, console
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.reporting.settings import plain

_DESCRIPTION = "Writes a page with the learning curves, final scores and shapes of runs or sweeps."


def main(argv: Sequence[str]) -> int:
    parser = ArgumentParser("shapewright report", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, or a folder with runs")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where to write (default: DIR)")
    add_options(parser)
    args = parser.parse_args(argv)
    options = options_of(parser, args)
    if not os.path.isdir(args.folder):  # noqa: PTH112 (`Path.is_dir` raises without permission)
        parser.error(printable(f"there is no folder `{args.folder}`"))
    write(args.folder, args.out, options)
    return 0


def add_options(parser: ArgumentParser) -> None:
    """Adds the flags that decide what a report shows."""
    add, repeatable = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    repeatable("--metric", metavar="NAME", help="also show a metric, e.g. `GROUP/episode_length`")
    add("--score", metavar="NAME", help="the metric of the main figure and table")
    add("--goal", choices=["max", "min"], help="which end of that metric is better")
    repeatable(
        "--range", metavar="TASK=LOW,HIGH", help="the scores that count as 0 and 1 in a task"
    )
    add(
        "--width",
        choices=["column", "page"],
        help="of the figures (default: a column for one task)",
    )
    repeatable("--baseline", metavar="DIR", help="add other runs, such as `published/overcooked`")
    repeatable("--name", metavar="OLD=NEW", help="rename a method, task or metric: `ippo=IPPO`")


def options_of(parser: ArgumentParser, args: Namespace) -> dict[str, Any]:
    """Returns those flags as the keyword arguments of `shapewright.report`."""
    names = dict(text.rpartition("=")[::2] for text in args.name)
    if not all([*names, *names.values()]):
        parser.error("`--name` takes `OLD=NEW`")
    ranges = {}
    for task, bounds in (text.rpartition("=")[::2] for text in args.range):
        try:
            low, high = map(float, bounds.split(","))
        except ValueError:
            parser.error("`--range` takes `TASK=LOW,HIGH`")
        ranges[task] = low, high
    options = {name: getattr(args, name) for name in ("score", "goal", "width")}
    options["baselines"] = args.baseline
    return options | {"metrics": args.metric, "names": names, "ranges": ranges}


def write(folder: Path, out: Path | None, options: dict[str, Any]) -> None:
    """Writes a report, and prints its notes and files."""
    report = api.report(folder, out, **options)
    runs = [run for config in report.configs for run in config.runs]
    left_out = [run for run in runs if not run.is_finished]
    heading = f"{counted(len(runs), 'run')} of {counted(len(report.configs), 'config')}: "
    heading += f"{len(runs) - len(left_out):,} finished"
    if left_out:
        heading += f", {len(left_out):,} left out:"
    rows = [[run.name, run.status, plain(run.reason.partition("\n")[0])] for run in left_out]
    files = (plain(str(file)) for file in report.files)
    console().print(heading, *aligned(rows, "  "), *report.notes, *files, sep="\n")
