"""The command `shapewright status`, and the progress that a sweep or a study shows."""

import json
import threading
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.live import Live
from rich.text import Text

from shapewright.cli.output import aligned, console
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.sweeps.status import JobStatus, Status, StatusReader

_COLOURS = {"finished": "green", "stopped": "yellow", "running": "yellow", "waiting": "dim"}
_MOST_ROWS = 60
"""A longer table leaves out the jobs that are waiting, or have finished without a warning."""
_POLL_SECONDS = 1


def main(argv: Sequence[str]) -> int:
    description = "Shows the jobs of a study or a sweep, with their progress and the time left."
    parser = ArgumentParser("shapewright status", description=description, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--all", action="store_true", help="list every job, however many")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    args = parser.parse_args(argv)
    if not args.folder.is_dir():
        parser.error(printable(f"there is no folder `{args.folder}`"))
    status = StatusReader(args.folder).read()
    if args.format == "json":
        counts = {
            name: status.counts[name] for name in ("finished", "running", "waiting", "failed")
        }
        summary = {
            "total": status.total,
            **counts,
            **status.counts,
            "seconds_left": status.seconds_left,
        }
        print(json.dumps({**summary, "jobs": list(map(vars, status.jobs))}, indent=1))
    else:
        console().print(*job_table(status, is_whole=args.all), progress_line(status), sep="\n")
    return 0


def job_table(
    status: Status, *, is_whole: bool = False, hidden_keys: Collection[str] = ()
) -> list[Text]:
    """Returns a table's lines, with the overrides in which jobs differ, and then an empty line."""
    begun = [job for job in status.jobs if job.overrides]
    uses = Counter(text for job in begun for text in set(job.overrides))
    jobs = status.jobs
    if len(jobs) > _MOST_ROWS and not is_whole:
        jobs = [job for job in jobs if job.warnings or job.status not in ("finished", "waiting")]
    table: list[list[str | Text]] = [["job", "overrides", "outcome", "frames", "score", ""]]
    for job in jobs:
        hidden = {
            *hidden_keys,
            *(("seed",) if any(o.startswith("study.") for o in job.overrides) else ()),
        }
        varied = [
            o
            for o in job.overrides
            if uses[o] < len(begun) and override_key(o) not in hidden and not o.startswith("study.")
        ]
        styled = Text(job.status, _COLOURS.get(job.status, "bold red"))
        score = "" if job.score is None else f"{job.score:.4g}"
        remark = (job.error or "; ".join(job.warnings)).partition("\n")[0]
        table.append([job.name, " ".join(varied), styled, _frames(job), score, remark])
    return [*aligned(table), Text()] if jobs else []


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _frames(job: JobStatus) -> str:
    if job.status == "running" and job.total_frames:
        return f"{job.frames:,} of {job.total_frames:,}"
    return f"{job.frames:,}" if job.overrides or job.frames else ""


def progress_line(status: Status) -> str:
    """Returns a line such as `3 of 9 jobs finished, 2 running, 4 waiting; about 5 min left`."""
    counts = status.counts
    parts = [f"{counts.pop('finished', 0):,} of {counted(status.total, 'job')} finished"]
    parts += [f"{count:,} {name}" for name, count in sorted(counts.items())]
    if (seconds := status.seconds_left) is None:
        return ", ".join(parts)
    left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
    return f"{', '.join(parts)}; about {left if seconds < 6000 else f'{seconds / 3600:.1f} h'} left"


@contextmanager
def showing_progress(folder: Path) -> Iterator[None]:
    """Keeps a progress line up to date. Without a terminal, prints one whenever a job ends."""
    reader, has_ended, out = StatusReader(folder), threading.Event(), console()

    def watch(live: Live) -> None:
        shown = None
        while not has_ended.wait(_POLL_SECONDS):
            with suppress(Fault):  # no job has a folder yet
                status = reader.read(is_launching=True)
                ended = status.counts["finished"], status.counts["failed"]
                if out.is_terminal:
                    live.update(progress_line(status), refresh=True)
                elif ended != shown and status.counts["running"]:
                    shown = ended
                    out.print(progress_line(status))

    with Live(console=out, transient=True, auto_refresh=False) as live:
        (thread := threading.Thread(target=watch, args=[live], daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
