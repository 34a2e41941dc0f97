"""The command `shapewright study`, which tunes, trains and reports a study."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli import report
from shapewright.cli.output import aligned, console, warn
from shapewright.cli.status import job_table, progress_line
from shapewright.cli.sweep import watch_jobs
from shapewright.cli.usage import TRUST, file_and_overrides, parser_for
from shapewright.config import Loader
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.studies.study import Study
from shapewright.sweeps.status import StatusReader
from shapewright.tracking.run_files import SUPERSEDED

_DESCRIPTION = (
    "Tunes each pair of a task and a method, trains the final seeds, and writes the report. "
    "Run again, it does only what is missing or has changed."
)


def main(argv: Sequence[str]) -> int:
    parser = parser_for("study", _DESCRIPTION, "FILE")
    parser.add_argument(
        "--out", "-o", type=Path, metavar="DIR", help="default: studies/NAME_OF_FILE"
    )
    parser.add_argument(TRUST, action="store_true", help="resume runs that came from elsewhere")
    report.add_options(parser)
    args = parser.parse_intermixed_args(argv)
    options = report.options_of(parser, args)
    file, overrides = file_and_overrides(parser, args.words, args.config_dir)
    study = Study(Loader(file, args.config_dir), overrides, args.out, warn)
    has_crashed = not watch_jobs(study)

    status, out = StatusReader(study.folder).read(is_launching=False), console()
    out.print(*job_table(status), progress_line(status), sep="\n")
    if study.superseded:
        moved = counted(len(study.superseded), "outdated run")
        out.print(printable(f"{moved} moved to {study.folder / SUPERSEDED}, out of the report"))
    _show_choices(study)
    finished = {job.name for job in status.jobs if job.status == "finished"}
    failed = {job.name for job in status.jobs if job.status == "failed"}
    finals = {name for pair in study.pairs for name in pair.final_names()}
    if finals & finished and not study.stopped_by:
        report.write(study.folder, None, options)
    if missing := finals - finished:
        advice = (
            "see their `error.txt`" if missing <= failed else "the same command continues the study"
        )
        out.print(f"{len(missing):,} of the final runs have not finished: {advice}")
    return 128 + study.stopped_by if study.stopped_by else int(has_crashed or bool(missing))


def _show_choices(study: Study) -> None:
    rows = []
    for pair in study.pairs:
        record = pair.record()
        if record.chosen:
            rows.append([record.task, record.method, " ".join(record.chosen.settings)])
        elif record.trials and all(trial.score is None for trial in record.trials):
            rows.append([record.task, record.method, "none, since no trial has a score"])
    if rows:
        console().print("chosen settings:", *aligned(rows, "  "), sep="\n")
