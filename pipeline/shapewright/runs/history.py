"""The metrics that a run has logged so far, and the journal from which a resume restores them."""

import json
import os
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED
from shapewright.outputs import RECEIPTS, atomic_write
from shapewright.tracking import Metrics
from shapewright.tracking.run_files import METRICS


class History(list[Metrics]):
    """Each iteration's metrics. A second file, the journal, keeps them safe for a resume.

    A checkpoint stores the number of lines and appends only the new ones, so its cost is constant.
    """

    def __init__(self, folder: Path) -> None:
        self._log, self._journal = folder / METRICS, folder / RECEIPTS / "history.jsonl"
        self._committed = 0
        """How many iterations' metrics are on disk for a resume. If 0, the next save writes all."""

    @property
    def frames(self) -> int:
        """The number of frames trained as of the last logged iteration."""
        return int(self[-1]["frames"]) if self else 0

    def count_until(self, frames: int) -> int:
        return bisect_right(self, frames, key=lambda line: int(line["frames"]))

    def frames_on_disk(self) -> int:
        """Returns the highest frame count in the metrics files, even past the last checkpoint."""
        lines = [line for path in (self._journal, self._log) for line in _read(path)[-1:]]
        return int(max((line.get("frames", 0) for line in lines), default=0))

    def restore(self, checkpoint: Mapping[str, Any], warn: Warn) -> None:
        """Loads the metrics that had been logged when the checkpoint was written."""
        if "metrics" in checkpoint:  # up to version 0.2, each checkpoint held every line
            self[:] = json.loads(checkpoint["metrics"])
            return
        count = checkpoint["metric_lines"]
        lines = _read(self._journal)[:count]
        self[:] = lines if len(lines) == count else _read(self._log)[:count]
        if len(self) < count:
            message = f"`{self._log}` has only {len(self):,} of its first {count:,} lines left"
            warn(CHECKPOINT_FAILED(message).as_warning())

    def commit(self, count: int) -> None:
        """Saves the first `count` iterations' metrics for a resume. Call it before a checkpoint."""
        first, self._committed = self._committed, 0  # a failed write leaves it at 0
        text = "".join(f"{json.dumps(line)}\n" for line in self[first:count]).encode()
        try:
            self._journal.parent.mkdir(exist_ok=True)
            with self._journal.open("ab") if first else atomic_write(self._journal) as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            message = f"`{self._journal}` cannot be written: {error.strerror}"
            raise Fault(CHECKPOINT_FAILED(message)) from None
        self._committed = max(first, count)


def _read(path: Path) -> list[Metrics]:
    lines: list[Metrics] = []
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        for line in file:
            lines.append(dict(json.loads(line)))
    return lines
