"""Names the standard files of a run's folder, and recognises checkpoints without torch."""

import zipfile
from contextlib import suppress
from pathlib import Path

PLAN, TRACE, METRICS = "plan.json", "trace.jsonl", "metrics.jsonl"
OUTCOME = "outcome.json"
CHECKPOINT_NAMES = f"{'[0-9]' * 9}*.pt"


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
