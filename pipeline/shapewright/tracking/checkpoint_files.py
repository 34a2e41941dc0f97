"""Tells a run's checkpoints from other files in its folder, without torch."""

import zipfile
from contextlib import suppress
from pathlib import Path

CHECKPOINT_NAMES = f"{'[0-9]' * 9}*.pt"


def listed(folder: Path) -> list[Path]:
    """Returns the files with a checkpoint's name, `FRAMES.pt`, sorted by their frame count."""
    found = [path for path in folder.glob(CHECKPOINT_NAMES) if path.stem.isdecimal()]
    return sorted(found, key=lambda path: int(path.stem))


def is_checkpoint(path: Path) -> bool:
    """Whether a file is a checkpoint of Shapewright's. It reads no weights."""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        with archive.open(next(n for n in archive.namelist() if n.endswith("/data.pkl"))) as file:
            head = file.read(128)
        return b"format_version" in head and b"team" in head
    return False
