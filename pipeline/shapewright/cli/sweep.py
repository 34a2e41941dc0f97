"""What the terminal shows of a sweep: each job's run, and then a table of them all."""

import shlex
from collections.abc import Sequence

from rich.text import Text

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.runs.folder import RunFolder
from shapewright.runs.launch import resume_run
from shapewright.runs.locking import is_locked
from shapewright.runs.result import Result
from shapewright.sweeps.sweep import Sweep

_COLOURS = {"finished": "green", "stopped": "yellow", "running": "yellow"}


def watch_sweep(sweep: Sweep) -> int:
    try:
        sweep.run(watch_resumed)
    except Fault:
        raise
    except Exception as error:  # the launcher's or the sweeper's: the jobs keep their own
        reason = str(error).strip().partition("\n")[0]
        console(stderr=True).print(
            printable(f"the sweep ended early: {type(error).__name__}: {reason}")
        )
        _show_table(sweep)
        return 128 + sweep.stopped_by if sweep.stopped_by else 1
    is_whole = _show_table(sweep)
    return 128 + sweep.stopped_by if sweep.stopped_by else int(not is_whole)


def watch_resumed(folder: RunFolder, overrides: Sequence[str]) -> Result:
    show_summary(result := resume_run(folder, overrides, warn, [TerminalProgress()]))
    return result


def _show_table(sweep: Sweep) -> bool:
    """Returns whether all is done. A point that the checker refused counts only in a grid."""
    jobs = [job for job in sweep.jobs() if job not in sweep.dropped]
    outcomes = {job.path.relative_to(sweep.folder): job.outcome() for job in jobs}
    common = (
        set.intersection(*(set(each.overrides) for each in outcomes.values())) if outcomes else ()
    )
    replaced = {_key(text) for text in sweep.command.later}
    table: list[list[str | Text]] = [["job", "overrides", "outcome", "frames", "score", ""]]
    for name, each in outcomes.items():
        is_dead = each.status == "running" and not is_locked(sweep.folder / name)
        status = "killed" if is_dead else each.status
        table.append(
            [
                str(name),
                " ".join(o for o in each.overrides if o not in common and _key(o) not in replaced),
                Text(status, _COLOURS.get(status, "bold red")),
                f"{each.frames:,}",
                "" if each.score is None else f"{each.score:.4g}",
                (each.error or "").partition("\n")[0],
            ]
        )
    total = max(sweep.count or 0, len(outcomes))
    done = sum(each.status == "finished" for each in outcomes.values())
    waiting = f"; {total - len(outcomes)} never started" if total > len(outcomes) else ""
    console().print("", *aligned(table), sep="\n")
    console().print(f"\n{done} of {counted(total, 'job')} finished{waiting}")
    if sweep.dropped:
        names = ", ".join(sorted(str(job.path.relative_to(sweep.folder)) for job in sweep.dropped))
        console().print(printable(f"no longer in the sweep, and left as they are: {names}"))
    due = total if sweep.count else sum(job.has_begun for job in jobs)
    advice = "report" if done == due else "resume"
    console().print(printable(f"next: shapewright {advice} {shlex.quote(str(sweep.folder))}"))
    return 0 < done == due


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
