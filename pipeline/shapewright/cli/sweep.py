"""Runs a sweep in the terminal, and resumes runs and sweeps for `shapewright resume`."""

import shlex
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.cli.usage import folder_and_overrides, parser_for
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.job import Hooks
from shapewright.runs.launch import resume_run
from shapewright.runs.locking import is_locked
from shapewright.runs.result import Result
from shapewright.sweeps.sweep import Sweep

_COLOURS = {"finished": "green", "stopped": "yellow", "running": "yellow"}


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
    crashed = False
    try:
        sweep.run(watch_resumed)
    except Fault:
        raise
    except Exception as error:  # from the launcher or the sweeper: jobs record their own errors
        crashed, reason = True, str(error).strip().partition("\n")[0]
        message = f"the sweep ended early: {type(error).__name__}: {reason}"
        console(stderr=True).print(printable(message))
    is_complete = _show_table(sweep)
    return 128 + sweep.stopped_by if sweep.stopped_by else int(crashed or not is_complete)


def watch_resumed(folder: RunFolder, overrides: Sequence[str]) -> Result:
    show_summary(result := resume_run(folder, overrides, Hooks(warn, [TerminalProgress()])))
    return result


def _show_table(sweep: Sweep) -> bool:
    """Prints a table of a sweep's jobs, and returns whether all expected jobs finished."""
    jobs = [job for job in sweep.jobs() if job not in sweep.dropped]
    outcomes = {job.path.relative_to(sweep.folder): job.outcome() for job in jobs}
    uses = Counter(text for outcome in outcomes.values() for text in set(outcome.overrides))
    replaced = {_key(text) for text in sweep.command.later}
    table: list[list[str | Text]] = [["job", "overrides", "outcome", "frames", "score", ""]]
    for name, outcome in outcomes.items():
        is_dead = outcome.status == "running" and not is_locked(sweep.folder / name)
        status = "killed" if is_dead else outcome.status
        styled = Text(status, _COLOURS.get(status, "bold red"))
        varied = [o for o in outcome.overrides if uses[o] < len(jobs) and _key(o) not in replaced]
        score = "" if outcome.score is None else f"{outcome.score:.4g}"
        error = (outcome.error or "").partition("\n")[0]
        table.append([str(name), " ".join(varied), styled, f"{outcome.frames:,}", score, error])
    total = max(sweep.count or 0, len(outcomes))
    done = sum(outcome.status == "finished" for outcome in outcomes.values())
    waiting = f"; {total - len(outcomes)} never started" if total > len(outcomes) else ""
    console().print("", *aligned(table), sep="\n")
    console().print(f"\n{done} of {counted(total, 'job')} finished{waiting}")
    if sweep.dropped:
        names = ", ".join(sorted(str(job.path.relative_to(sweep.folder)) for job in sweep.dropped))
        console().print(printable(f"no longer in the sweep, and left as they are: {names}"))
    expected = total if sweep.count else sum(job.has_begun for job in jobs)
    advice = "report" if done == expected else "resume"
    console().print(printable(f"next: shapewright {advice} {shlex.quote(str(sweep.folder))}"))
    return 0 < done == expected


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
