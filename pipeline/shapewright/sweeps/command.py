"""The command that started a sweep."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from shapewright.component.frozen import Frozen
from shapewright.config import Loader
from shapewright.outputs import write_text
from shapewright.runs.folder import SWEEP, read_record
from shapewright.runs.reopening import is_code_current, relocated
from shapewright.runs.signing import keyed_digest
from shapewright.runs.trust import is_at_home, is_trusting, untrusted

_PLAIN_OVERRIDE = re.compile(
    r"(?!.*(target|learner|\bid\b|hydra))[\w.+~]+=[\w.,()\[\] +-]*"
    r"|hydra\.(sweep\.dir|mode|launcher\.n_jobs)=[^$]*|hydra/launcher=(basic|joblib)"
)
"""Matches an override that cannot make Shapewright or Hydra execute any code."""


class Command(Frozen):
    """The command line that started a sweep, as stored in `sweep.json` for resuming it."""

    format_version: Literal[1] = 1
    file: str | None
    config_dir: str | None
    config_name: str
    overrides: tuple[str, ...]
    later: tuple[str, ...] = ()
    """The overrides given later to `shapewright resume`, which apply to every job."""
    cwd: str
    place: str | None = None
    """The path of the sweep's folder when this file was written."""
    signature: str | None = None
    is_own: bool = Field(default=True, exclude=True)
    """Whether this user has started the sweep. Only then is the file signed."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads `sweep.json`. Raises if it is another user's and names code, unless `--trust`."""
        command = read_record(folder / SWEEP, cls)
        is_own = is_at_home(folder, command.place)
        if command.signature:
            is_own = command.signature == command._signature()
        if not (is_own or is_trusting()):
            named = [*filter(None, [command.file, command.config_dir])]
            overrides = (*command.overrides, *command.later)
            named += [text for text in overrides if not _PLAIN_OVERRIDE.fullmatch(text)]
            if named or command.config_name != "config":
                raise untrusted(folder, "is not signed as yours", named or [command.config_name])
            # Leave the sweep's folder, since its files could shadow a library.
            is_inside = Path.cwd().is_relative_to(folder.resolve())
            cwd = folder.resolve().parent if is_inside else Path.cwd()
            command = command.model_copy(update={"cwd": str(cwd), "place": None})
        return command.model_copy(update={"is_own": is_own})

    def write(self, folder: Path) -> None:
        later = tuple(text for text in self.later if not is_code_current(text))
        stored = self.model_copy(update={"later": later})
        signature = stored._signature() if self.is_own else "not signed"
        signed = stored.model_copy(update={"signature": signature})
        write_text(folder / SWEEP, signed.model_dump_json(indent=1))

    def _signature(self) -> str | None:
        return keyed_digest("sweep", self.model_dump_json(exclude={"signature"}))

    def at(self, folder: Path) -> Self:
        """Returns the command with its file paths updated, if the sweep has moved to `folder`."""
        paths = {name: getattr(self, name) for name in ("file", "config_dir", "cwd")}
        moved = {name: path and relocated(path, self.place, folder) for name, path in paths.items()}
        return self.model_copy(update=moved | {"place": str(folder)})

    def loader(self) -> Loader:
        file, folder = (Path(name) if name else None for name in (self.file, self.config_dir))
        return Loader(file, folder, self.config_name)
