"""A run's folder: what it says of its run, and whether its code may be executed."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from shapewright.component import Frozen
from shapewright.config import Config, Loader
from shapewright.config.document import read_document
from shapewright.config.migration import migrated
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import Output, write_text
from shapewright.plan import Plan
from shapewright.runs.provenance import PROVENANCE, Provenance
from shapewright.runs.redaction import redacted
from shapewright.runs.signing import key_id, keyed_digest
from shapewright.runs.trust import executed_by, executed_by_hydra, is_trusting, untrusted
from shapewright.tracking.checkpoint_files import is_checkpoint, listed
from shapewright.tracking.jsonl import OUTCOME, PLAN
from shapewright.tracking.wandb_variables import lasting_variables, new_run_id
from shapewright.usercode.copies import MANIFEST, is_copy, read_copy
from shapewright.usercode.discovery import (
    CODE_UNUSABLE,
    NO_CODE,
    Module,
    find_sources,
    imported_by,
    named_code,
)

CONFIG, SWEEP, ERROR, CODE = "config.yaml", "sweep.json", "error.txt", "code"
Record = TypeVar("Record", bound=Frozen)


class Outcome(Frozen):
    """How far a run has come. A killed one is still `running`."""

    format_version: Literal[1] = 1
    status: Literal["running", "finished", "failed", "stopped"] = "running"
    overrides: tuple[str, ...] = ()
    frames: int = 0
    score: float | None = None
    sampled: bool | None = None
    """Whether the last evaluation's score is that of sampled actions, or of greedy ones."""
    error: str | None = None
    has_provenance: bool = False
    has_copy: bool = False
    """Whether the run has written `provenance.json`, and `code/`."""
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
            raise Fault(FOLDER_UNUSABLE(f"`{self.path}` is not a run's folder", help=fix))
        return read_record(self.path / OUTCOME, Outcome)

    def plan(self) -> Plan | None:
        """None if the run ended before it was built."""
        if (self.path / PLAN).exists() or any(map(is_checkpoint, listed(self.checkpoints))):
            return read_record(self.path / PLAN, Plan)
        return None

    def provenance(self) -> Provenance | None:
        """None for a run of an earlier release, and if the file is missing or damaged."""
        with suppress(Fault):
            if self.outcome().has_provenance:
                return read_record(self.path / PROVENANCE, Provenance)
        return None

    def config(self, overrides: Sequence[str] = ()) -> Config:
        """The config that the run began with, under further overrides."""
        self.outcome()
        if not self.has_begun:
            raise Fault(FOLDER_UNUSABLE(f"`{self.path}` has no `{CONFIG}`: its run never began"))
        loader = Loader(None, self.path)
        loader.folders = self.module_folders(current=any(map(is_code_current, overrides)))
        config, stored = replace(loader.compose(overrides), run_folder=self.path), self.plan()
        return migrated(config, stored) if stored else config

    def module_folders(self, *, current: bool = False) -> tuple[str, ...]:
        """Returns where the run's modules are: with its copy of them, unless `current` is set.

        Raises a Fault if a run that is not the user's own would execute code without `--trust`.
        Such a run that names only presets gets no folders, since they could hide a library.
        """
        if not is_trusting() and (cause := self.distrust(with_code=not current)):
            if lines := self._executed():
                raise untrusted(self.path, cause, lines)
            return NO_CODE
        outcome = self.outcome()
        moved = [relocated(each, outcome.place, self.path) for each in outcome.folders]
        folders = tuple(dict.fromkeys([*moved, *outcome.folders]))
        if outcome.has_copy and not current:
            read_copy(self.code)
            return *folders, str(self.code.absolute())
        if not current and tuple(moved) != outcome.folders:
            self._refuse_two_versions(moved, outcome.folders)
        return folders

    def warn_of_edits(self, config: Config, warn: Warn) -> None:
        """Says so if the run's copy is used, and the user's own files have changed since."""
        sources = read_copy(self.code) if str(self.code.absolute()) in config.folders else {}
        edited = [
            each.path for each in sources.values() if each.path.exists() and not each.is_current()
        ]
        if edited:
            message = f"the run uses its own copy of {listing(edited[:3])}, which has changed since"
            warn(CODE_UNUSABLE(message, help="`code=current` uses today's files").as_warning())

    def distrust(self, *, with_code: bool = True) -> str | None:
        """Returns why the run is not known to be the user's own and unaltered, or None if it is."""
        outcome, provenance = self.outcome(), self.provenance()
        if outcome.has_provenance and provenance is None:
            return f"has lost its `{PROVENANCE}`"
        if provenance is None or provenance.key_id is None:
            return None if self._is_untouched() else "is unsigned, and is not as you left it here"
        if provenance.key_id != key_id():
            return "was made by another user or on another machine"
        altered = [
            name
            for name, content in self.signed_parts().items()
            if (with_code or name != CODE)
            and self.signature(name, content) not in provenance.signatures
        ]
        return f"has been altered in {listing(altered)}" if altered else None

    def signed_parts(self, *, only_folders: bool = False) -> dict[str, bytes]:
        """Returns everything in the run that decides what is executed, by name."""
        outcome = self.outcome()
        parts = {OUTCOME: repr((outcome.folders, outcome.place)).encode()}
        if only_folders:
            return parts
        if plan := self.plan():
            parts[PLAN] = plan_content(plan)
        for path in (self.path / CONFIG, *self.borrowed.glob("*.json"), *self._copies()):
            with suppress(OSError, Fault):  # what cannot be read cannot be executed
                if path.is_dir():
                    content = copy_content((path / MANIFEST).read_bytes(), read_copy(path))
                else:
                    content = text_content(path.read_text("utf-8", "backslashreplace"))
                parts[path.relative_to(self.path).as_posix()] = content
        return parts

    def signature(self, name: str, content: bytes) -> str | None:
        return keyed_digest("run", self.outcome().wandb_id, name, content)

    def _copies(self) -> list[Path]:
        return [each for each in (self.code, *self.borrowed.glob("*")) if is_copy(each)]

    def _executed(self) -> list[str]:
        """Returns a line for each thing that the run names beyond the presets, and its modules."""
        values = read_document(self.path / CONFIG).values if self.has_begun else {}
        lines = executed_by_hydra(values) + executed_by(values)
        borrowed = (read_record(path, Plan) for path in self.borrowed.glob("*.json"))
        for plan in filter(None, [self.plan(), *borrowed]):
            lines += executed_by(plan.config) + executed_by(plan.defaults)
        if not lines:
            return []
        files = (path for copy in self._copies() for path in sorted(copy.rglob("*.py")))
        return lines + [f"`{path.relative_to(self.path)}`" for path in files]

    def _is_untouched(self) -> bool:
        """Whether an unsigned run is the user's, lies where it was made, and names what it did."""
        if not is_at_home(self.path, self.outcome().place):
            return False
        if not (self.has_begun and (plan := self.plan())):
            return True
        values, planned = read_document(self.path / CONFIG).values, dict(named_code(plan.config))
        is_same = all(
            "${" in value or planned.get(key) == value for key, value in named_code(values)
        )
        return is_same and not executed_by_hydra(values)

    def _refuse_two_versions(self, moved: Sequence[str], original: Sequence[str]) -> None:
        """A run without a copy that was put into another project could take a namesake's code."""
        targets = imported_by(plan.config) if (plan := self.plan()) else []
        here, there = (find_sources(targets, each, is_limited=False) for each in (moved, original))
        differing = [name for name in here if name in there and here[name].text != there[name].text]
        if differing:
            name = differing[0]
            message = f"the run has no copy of `{name}`, and there are two versions of it"
            notes = [f"`{there[name].path}` is where it was", f"`{here[name].path}` is here"]
            fix = "open the run where it was, or pass `code=current` to use the version here"
            raise Fault(CODE_UNUSABLE(message, notes=notes, help=fix))

    def remove_error(self) -> None:
        """Removes the report of an earlier failure. Up to version 0.2 it had no receipt."""
        self.error_file.remove()
        with suppress(OSError):
            outcome, path = self.outcome(), self.error_file.path
            message = (outcome.error or "").partition(": ")[2].encode()
            if message and not outcome.has_provenance and message in path.read_bytes():
                path.unlink()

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


def is_at_home(folder: Path, place: str | None) -> bool:
    """Whether a folder belongs to this user, and lies at the `place` where it was made."""
    places = {os.path.normpath(folder.absolute()), str(folder.resolve())}
    is_owner = not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid()
    return is_owner and os.path.normpath(place or "") in places


def is_code_current(override: str) -> bool:
    return override.lstrip("+").replace("'", "").replace('"', "") == "code=current"


def text_content(text: str) -> bytes:
    """Returns a stored config without blank lines and comments, which the user may add."""
    lines = (line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return "\n".join(lines).encode(errors="backslashreplace")


def plan_content(plan: Plan) -> bytes:
    """Returns the parts of a stored Plan that its run is planned again from."""
    text = plan.model_dump_json(include={"config", "defaults"})
    return json.dumps(json.loads(text)).encode()  # the keys 1 and "1" become one, as when stored


def copy_content(manifest: bytes, sources: Mapping[str, Module]) -> bytes:
    return repr(
        (manifest, sorted((name, each.text or b"") for name, each in sources.items()))
    ).encode()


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
