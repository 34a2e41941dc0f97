"""The command `shapewright report`, which summarises a folder of runs."""

import os
from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from pathlib import Path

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
    repeatable = partial(parser.add_argument, action="append", default=[])
    repeatable("--metric", metavar="NAME", help="also show a metric, e.g. `GROUP/episode_length`")
    name_help = "rename a method, task or metric: `algorithm=ippo=IPPO`"
    repeatable("--name", metavar="OLD=NEW", help=name_help)
    args = parser.parse_args(argv)
    names = dict(text.rpartition("=")[::2] for text in args.name)
    if not all([*names, *names.values()]):
        parser.error("`--name` takes `OLD=NEW`")
    if not os.path.isdir(args.folder):  # noqa: PTH112 (`Path.is_dir` raises without permission)
        parser.error(printable(f"there is no folder `{args.folder}`"))
    report = api.report(args.folder, args.out, metrics=args.metric, names=names)
    runs = [run for config in report.configs for run in config.runs]
    left_out = [run for run in runs if not run.is_finished]
    heading = f"{counted(len(runs), 'run')} of {counted(len(report.configs), 'config')}: "
    heading += f"{len(runs) - len(left_out):,} finished"
    if left_out:
        heading += f", {len(left_out):,} left out:"
    rows = [[run.name, run.status, plain(run.reason.partition("\n")[0])] for run in left_out]
    files = (plain(str(file)) for file in report.files)
    console().print(heading, *aligned(rows, "  "), *report.notes, *files, sep="\n")
    return 0
