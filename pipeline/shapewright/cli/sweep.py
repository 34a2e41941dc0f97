"""Runs a sweep in the terminal, and resumes runs and sweeps for `shapewright resume`."""

import shlex
from collections.abc import Sequence

from shapewright.cli.output import console, warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.cli.status import job_table, override_key, progress_line, showing_progress
from shapewright.cli.usage import folder_and_overrides, parser_for
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.job import Hooks
from shapewright.runs.launch import resume_run
from shapewright.runs.result import Result
from shapewright.sweeps.job_group import JobGroup
from shapewright.sweeps.status import StatusReader
from shapewright.sweeps.sweep import Sweep


def resume(argv: Sequence[str]) -> int:
    description = "Resumes a run from its last complete checkpoint, or finishes a sweep."
    parser = parser_for("resume", description, "RUN_DIR or SWEEP_DIR", presets=False)
    folder, overrides = folder_and_overrides(parser, parser.parse_intermixed_args(argv).words)
    if (folder / SWEEP).exists():
        return watch_sweep(Sweep.earlier(folder, overrides))
    watch_resumed(RunFolder(folder), overrides)
    return 0


def watch_sweep(sweep: Sweep) -> int:
    """Runs a sweep, prints a table of its jobs, and returns the exit status."""
    has_crashed = not watch_jobs(sweep)
    status = StatusReader(sweep.folder).read(is_launching=False)
    replaced = {override_key(text) for text in sweep.command.later}
    console().print(*job_table(status, hidden_keys=replaced), progress_line(status), sep="\n")
    if sweep.dropped:
        names = ", ".join(sorted(str(job.path.relative_to(sweep.folder)) for job in sweep.dropped))
        console().print(printable(f"no longer in the sweep, and left as they are: {names}"))
    expected = status.total if sweep.count else sum(job.has_begun for job in sweep.jobs())
    advice = "report" if (done := status.counts["finished"]) == expected else "resume"
    console().print(printable(f"next: shapewright {advice} {shlex.quote(str(sweep.folder))}"))
    return (
        128 + sweep.stopped_by if sweep.stopped_by else int(has_crashed or not 0 < done == expected)
    )


def watch_jobs(jobs: JobGroup) -> bool:
    """Runs a sweep or a study, and shows its progress. Returns False if its launcher failed."""
    try:
        with showing_progress(jobs.folder):
            jobs.run(watch_resumed)
    except Fault:
        raise
    except Exception as error:  # from the launcher or the sweeper: jobs record their own errors
        reason = str(error).strip().partition("\n")[0]
        console(stderr=True).print(
            printable(f"the launch ended early: {type(error).__name__}: {reason}")
        )
        return False
    return True


def watch_resumed(folder: RunFolder, overrides: Sequence[str], is_quiet: bool = False) -> Result:
    result = resume_run(folder, overrides, Hooks(warn, [] if is_quiet else [TerminalProgress()]))
    if not is_quiet:
        show_summary(result)
    return result
