"""Restores a run from its newest checkpoint, and saves checkpoints during training."""

from contextlib import suppress
from typing import Any

from shapewright.backend import checkpoints
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED
from shapewright.learning.trainer import Trainer
from shapewright.outputs import Output
from shapewright.runs.distributed.leader import Followers
from shapewright.runs.folder import RunFolder
from shapewright.runs.history import History
from shapewright.runs.locking import foreign_file
from shapewright.tracking.run_files import METRICS, is_checkpoint, list_checkpoints


class Checkpointer:
    """Keeps the numbered checkpoints of a run consistent with its history of metrics."""

    def __init__(
        self, folder: RunFolder, history: History, keep: int, dataset_digest: int | None, warn: Warn
    ) -> None:
        self._folder, self._history, self._warn = folder, history, warn
        self._keep, self._dataset_digest = keep, dataset_digest
        self._last_saved: tuple[int, int] | None = None
        """The frames and the number of metric lines in the last checkpoint."""

    def read_newest(self) -> dict[str, Any] | None:
        """Returns the newest intact checkpoint, or None if there is none."""
        others = [
            path for path in list_checkpoints(self._folder.checkpoints) if not is_checkpoint(path)
        ]
        frames = self._folder.outcome().frames
        # A file numbered beyond the run's progress is the user's, and no damaged checkpoint.
        if others and int(others[-1].stem) > max(frames, self._history.frames_on_disk()):
            raise foreign_file(others[-1])
        newest = checkpoints.newest(self._folder.checkpoints, self._warn, tidy=True)
        return newest[1] if newest else None

    def resume_from(self, checkpoint: dict[str, Any]) -> None:
        self._history.restore(checkpoint, self._warn)
        self._last_saved = checkpoint["team"]["frames"], len(self._history)

    def start_over(self) -> None:
        """Backs up the metrics of a run that has no checkpoint. Refuses a finished run."""
        message = f"`{self._folder.path}` has no checkpoint"
        if (outcome := self._folder.outcome()).status == "finished":
            raise Fault(CHECKPOINT_FAILED(message, help="start a new run in another folder"))
        notes = []
        if frames := self._history.frames_on_disk():
            with suppress(FileNotFoundError):
                log = self._folder.path / METRICS
                backup = Output(log.with_stem(f"metrics-until-{frames}"), outcome.wandb_id)
                (backup := backup.or_numbered()).write(log.read_bytes())
                notes.append(f"its metrics so far are kept as `{backup.path.name}`")
        message += ", so its run starts over"
        self._warn(CHECKPOINT_FAILED(message, notes=notes).as_warning())

    def save(self, trainer: Trainer, followers: Followers) -> bool:
        """Writes a checkpoint unless the last one is up to date. Returns whether it wrote one."""
        frames = trainer.learners.progress.frames
        lines = self._history.count_until(frames)
        if self._last_saved == (frames, lines):
            return False
        followers.broadcast("save")
        state = trainer.state_dict() | {"metric_lines": lines, "dataset": self._dataset_digest}
        self._history.commit(lines)
        checkpoints.save(self._folder.checkpoints, frames, state, self._keep)
        self._last_saved = frames, lines
        return True
