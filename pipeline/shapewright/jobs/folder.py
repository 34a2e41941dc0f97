"""A run's folder: who may write it, and what it says of its run."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from shapewright.component import Frozen
from shapewright.config import Config, Loader
from shapewright.config.snapshot import as_one_file
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.jobs.migration import migrated
from shapewright.jobs.redaction import redacted
from shapewright.outputs import write_text
from shapewright.plan import Plan
from shapewright.tracking.jsonl import METRICS, OUTCOME, PLAN
from shapewright.tracking.wandb_variables import lasting_variables, new_run_id

CONFIG, SWEEP, ERROR = "config.yaml", "sweep.json", "error.txt"
Record = TypeVar("Record", bound=Frozen)


class Outcome(Frozen):
    """How far a run has come. A killed one is still `running`."""

    format_version: Literal[1] = 1
    status: Literal["running", "finished", "failed", "stopped"] = "running"
    overrides: tuple[str, ...] = ()
    frames: int = 0
    score: float | None = None
    error: str | None = None
    folders: tuple[str, ...] = ()
    """Where its `target` modules are looked for."""
    place: str | None = None
    """Where the run's folder was then."""
    sweep: str | None = None
    """The folder of the sweep that it is a job of."""
    wandb_id: str = Field(default_factory=lambda own: new_run_id(is_one_of_many=bool(own["sweep"])))
    wandb_variables: dict[str, str] = Field(default_factory=lasting_variables)
    """Those with which the run began, such as `WANDB_PROJECT`. An id holds only in its project."""


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run: its config, Plan, outcome and checkpoints."""

    path: Path

    @classmethod
    def of(cls, path: Path) -> "RunFolder":
        """Returns the folder itself or, for a checkpoint, that of its run."""
        if not path.is_file():
            return cls(path)
        for folder in path.absolute().parents:
            if (folder / OUTCOME).exists():
                return cls(folder)
        message = f"`{path}` does not lie in its run's folder, whose config it needs"
        raise Fault(FOLDER_UNUSABLE(message))

    @property
    def borrowed(self) -> Path:
        """Where it keeps copies of other runs' policies."""
        return self.path / "borrowed"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def has_begun(self) -> bool:
        return (self.path / OUTCOME).exists() and (self.path / CONFIG).exists()

    def outcome(self) -> Outcome:
        if not (self.path / OUTCOME).exists():
            fix = "name one of its jobs" if (self.path / SWEEP).exists() else None
            raise Fault(FOLDER_UNUSABLE(f"`{self.path}` is not a run's folder", help=fix))
        return read_record(self.path / OUTCOME, Outcome)

    def plan(self) -> Plan | None:
        """None if the run ended before it was built."""
        if (self.path / PLAN).exists() or any(self.checkpoints.glob("*.pt")):
            return read_record(self.path / PLAN, Plan)
        return None

    def config(self, overrides: Sequence[str] = ()) -> Config:
        """The config that the run began with, under further overrides."""
        loader = Loader(None, self.path)
        loader.folders = self.module_folders()
        if not self.has_begun:
            raise Fault(FOLDER_UNUSABLE(f"`{self.path}` has no `{CONFIG}`: its run never began"))
        config, stored = replace(loader.compose(overrides), run_folder=self.path), self.plan()
        return migrated(config, stored) if stored else config

    def module_folders(self) -> tuple[str, ...]:
        outcome = self.outcome()
        moved = [relocated(each, outcome.place, self.path) for each in outcome.folders]
        return tuple(dict.fromkeys([*moved, *outcome.folders]))

    def begin(self, config: Config, plan: Plan, outcome: Outcome, cwd: str) -> None:
        """From here on the run can be resumed."""
        for stale in [
            *self.checkpoints.glob("*.pt"),
            *self.borrowed.glob(f"*-{'[0-9a-f]' * 12}.*"),
            self.path / PLAN,
        ]:
            stale.unlink(missing_ok=True)
        self.note(outcome, folders=(*config.folders, cwd), place=str(self.path.absolute()))
        self.keep(config, plan)

    def keep(self, config: Config, plan: Plan) -> None:
        path = plan.dataset.source.path if plan.dataset else None
        write_text(self.path / CONFIG, as_one_file(config, path))

    def redacted(self, text: str) -> str:
        """Returns text that may be written here, without the config's values from variables."""
        with suppress(OSError):
            return redacted(text, (self.path / CONFIG).read_text(encoding="utf-8"))
        return text

    def note(self, outcome: Outcome, **news: object) -> None:
        write_text(self.path / OUTCOME, outcome.model_copy(update=news).model_dump_json(indent=1))


def relocated(path: str, before: str | None, now: Path) -> str:
    """Where `path` is, if it has been moved or copied along with the folder that was `before`."""
    moved = before and os.path.normpath(now.absolute() / os.path.relpath(path, before))
    return moved if moved and Path(moved).exists() else path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that happens."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Fault(FOLDER_UNUSABLE(f"another process is writing `{folder}`")) from None
    except OSError as error:
        raise Fault(FOLDER_UNUSABLE(f"`{folder}` cannot be used: {error.strerror}")) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    try:
        if (folder / ".lock").exists():
            with locked(folder):
                pass
    except Fault:
        return True
    return False


def claim(folder: Path | None) -> None:
    """Makes sure that results can go there and overwrite none, before Hydra writes anything."""
    if folder is None:
        return
    if is_locked(folder):
        raise Fault(FOLDER_UNUSABLE(f"another process is writing `{folder}`"))
    refuse_results(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Fault(FOLDER_UNUSABLE(f"`{nearest}` is not a folder that can be written to"))


def refuse_results(folder: Path) -> None:
    """What a run leaves that failed before its first iteration may be overwritten."""
    results = (METRICS, SWEEP, f"*/{METRICS}", f"*/{OUTCOME}", "checkpoints/*[1-9]*.pt")
    try:
        if any(path.stat().st_size for pattern in results for path in folder.glob(pattern)):
            message = f"`{folder}` holds the results of another run"
            fix = "name a new folder, remove this one, or go on with `shapewright resume`"
            raise Fault(FOLDER_UNUSABLE(message, help=fix))
        if (folder / CONFIG).exists() and not (folder / OUTCOME).exists():
            message = f"`{folder}` holds a `{CONFIG}`, which a run would overwrite"
            raise Fault(FOLDER_UNUSABLE(message, help="name a new folder"))
    except OSError as error:
        raise Fault(FOLDER_UNUSABLE(f"`{folder}` cannot be used: {error.strerror}")) from None


def read_record(path: Path, model: type[Record]) -> Record:
    try:
        text = path.read_text(encoding="utf-8")
        if (version := json.loads(text)["format_version"]) != 1:
            message = f"`{path}` is of format {version}, and this version reads 1"
            raise Fault(FOLDER_UNUSABLE(message, help="upgrade Shapewright"))
        return model.model_validate_json(text)
    except OSError as error:
        raise Fault(FOLDER_UNUSABLE(f"`{path}` cannot be read: {error.strerror}")) from None
    except (ValidationError, ValueError, LookupError, TypeError):
        raise Fault(FOLDER_UNUSABLE(f"`{path}` is damaged")) from None
