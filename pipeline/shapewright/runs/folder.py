"""The files in a run's folder, and the outcome that the folder records."""

import json
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from shapewright.component.frozen import Frozen
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import Output, write_text
from shapewright.plan import Plan
from shapewright.runs.provenance import Provenance
from shapewright.runs.redaction import redacted
from shapewright.tracking.run_files import OUTCOME, PLAN, STUDY, is_checkpoint, list_checkpoints
from shapewright.tracking.settings import new_run_id, variables_to_save

CONFIG, SWEEP, PROVENANCE = "config.yaml", "sweep.json", "provenance.json"
ERROR, CODE = "error.txt", "code"
Record = TypeVar("Record", bound=Frozen)


class RunWarning(Frozen):
    """A warning that the run was not learning."""

    code: str
    keys: tuple[str, ...]
    message: str
    help: str | None


class Outcome(Frozen):
    """The content of `outcome.json`: a run's status and score. A killed run stays `running`."""

    format_version: Literal[1] = 1
    status: Literal["running", "finished", "failed", "stopped"] = "running"
    overrides: tuple[str, ...] = ()
    frames: int = 0
    score: float | None = None
    sampled: bool | None = None
    """True if the last evaluation's score came from sampled actions, False if from greedy ones."""
    error: str | None = None
    warnings: tuple[RunWarning, ...] = ()
    has_provenance: bool = False
    has_copy: bool = False
    """Whether the run has a copy of the user's modules in `code/`."""
    folders: tuple[str, ...] = ()
    """The folders in which to look for the user's Python modules that the config names."""
    place: str | None = None
    """The path of the run's folder when the run began."""
    sweep: str | None = None
    """The folder of the sweep to which the run belongs."""
    wandb_id: str = Field(default_factory=lambda run: new_run_id(is_one_of_many=bool(run["sweep"])))
    wandb_variables: dict[str, str] = Field(default_factory=variables_to_save)
    """The `WANDB_*` environment variables at the run's start, to resume the same W&B run."""


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run: its config, Plan, outcome and checkpoints."""

    path: Path

    @classmethod
    def of(cls, path: Path) -> "RunFolder":
        """Takes a run's folder or one of its checkpoint files, and returns the run's folder."""
        if not path.is_file():
            return cls(path)
        for folder in path.absolute().parents:
            if (folder / OUTCOME).exists():
                return cls(folder)
        message = f"`{path}` does not lie in its run's folder, whose config it needs"
        raise Fault(FOLDER_UNUSABLE(message))

    @property
    def borrowed(self) -> Path:
        """The folder with copies of the policies of source runs."""
        return self.path / "borrowed"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def code(self) -> Path:
        return self.path / CODE

    @property
    def error_file(self) -> Output:
        return Output(self.path / ERROR, "error")

    @property
    def has_begun(self) -> bool:
        return (self.path / OUTCOME).exists() and (self.path / CONFIG).exists()

    def outcome(self) -> Outcome:
        if not (self.path / OUTCOME).exists():
            fix = "name one of its jobs" if (self.path / SWEEP).exists() else None
            if (self.path / STUDY).exists():
                fix = "name one of its runs, or continue it with `shapewright study FILE --out DIR`"
            raise Fault(FOLDER_UNUSABLE(f"`{self.path}` is not a run's folder", help=fix))
        return read_record(self.path / OUTCOME, Outcome)

    def plan(self) -> Plan | None:
        """Returns the stored Plan, or None if the run ended before training started."""
        path = self.path / PLAN
        has_plan = path.exists() or any(map(is_checkpoint, list_checkpoints(self.checkpoints)))
        return read_record(path, Plan) if has_plan else None

    def provenance(self) -> Provenance | None:
        """Returns how the run was started, from `provenance.json`. None if missing or damaged."""
        with suppress(Fault):
            if self.outcome().has_provenance:
                return read_record(self.path / PROVENANCE, Provenance)
        return None

    def remove_error(self) -> None:
        """Removes the `error.txt` of an earlier failure, unless the file is the user's own."""
        self.error_file.remove()
        with suppress(OSError):  # version 0.2 did not record that the file is ours
            outcome, path = self.outcome(), self.error_file.path
            message = (outcome.error or "").partition(": ")[2].encode()
            if message and not outcome.has_provenance and message in path.read_bytes():
                path.unlink()

    def redacted(self, text: str) -> str:
        """Returns the text with `${oc.env:NAME}` for each variable's value that the run reads."""
        with suppress(OSError):
            return redacted(text, (self.path / CONFIG).read_text(encoding="utf-8"))
        return text

    def write_outcome(self, outcome: Outcome, **changes: object) -> None:
        text = outcome.model_copy(update=changes).model_dump_json(indent=1)
        write_text(self.path / OUTCOME, text)

    def write_failure(self, outcome: Outcome, error: BaseException) -> None:
        """Records that the run has failed, or that an interrupt has stopped it."""
        with suppress(Fault):  # on a full disk, the user should see the original error
            if not isinstance(error, Exception):
                self.write_outcome(outcome, status="stopped")
                return
            if isinstance(error, Fault):
                first = next(d for d in error.diagnostics if d.severity == "error")
                headline, text = f"{first.code}: {first.message}", f"{error}\n"
            else:
                headline = f"{type(error).__name__}: {error}"
                text = "".join(traceback.format_exception(error))
            self.write_outcome(outcome, status="failed", error=self.redacted(headline))
            self.error_file.write(self.redacted(text).encode(errors="backslashreplace"))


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
