"""Names the standard files of a run's folder, and recognises checkpoints without torch."""

import fnmatch
import os
import zipfile
from contextlib import suppress
from pathlib import Path

PLAN, TRACE, METRICS = "plan.json", "trace.jsonl", "metrics.jsonl"
OUTCOME = "outcome.json"
CHECKPOINT_NAMES = f"{'[0-9]' * 9}*.pt"
EVALUATIONS = "evaluations"
"""The folder in which `eval --save` stores results."""
STUDY, TUNING, SUPERSEDED = "study.json", "_tuning", "_superseded"
"""A study's record, and its two folders whose runs are not results."""


def runs_under(root: Path, *, everything: bool = False) -> list[Path]:
    """Returns the runs' folders below `root`. `everything` adds a study's trials and old runs."""
    runs = []
    for folder, names, files in os.walk(root):
        if OUTCOME in files:
            runs.append(Path(folder))
            names.clear()
        skipped = (TUNING, SUPERSEDED) if STUDY in files and not everything else ()
        names[:] = [name for name in names if not name.startswith(".") and name not in skipped]
    return sorted(runs, key=lambda path: [(len(part), part) for part in path.parts])


def files_under(root: Path, pattern: str) -> list[Path]:
    """Returns the files below `root` whose names match a glob such as `*.csv`.

    A running study moves folders, and `Path.rglob` raises if one disappears during the search.
    """
    return [
        Path(folder, name)
        for folder, _, files in os.walk(root)
        for name in fnmatch.filter(files, pattern)
    ]


def video_path(run: Path, frames: int) -> Path:
    return run / "videos" / f"{frames:09}.gif"


def list_checkpoints(folder: Path) -> list[Path]:
    """Returns the files with a checkpoint's name, `FRAMES.pt`, sorted by their frame count."""
    paths = [path for path in folder.glob(CHECKPOINT_NAMES) if path.stem.isdecimal()]
    return sorted(paths, key=lambda path: int(path.stem))


def is_checkpoint(path: Path) -> bool:
    """Returns whether a file is a Shapewright checkpoint, without loading its weights."""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        with archive.open(next(n for n in archive.namelist() if n.endswith("/data.pkl"))) as file:
            head = file.read(128)
        return b"format_version" in head and b"team" in head
    return False
