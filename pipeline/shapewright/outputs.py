"""Writes output files atomically, and never replaces or removes a file that the user owns.

`atomic_write` is for the standard files of a run's folder, which the run locks when it starts.
`Output` is for every other file. It stores a receipt (a checksum) in the hidden folder
`.shapewright` beside the file, so a file that has been edited since counts as the user's.
"""

import hashlib
import os
import secrets
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import IO

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE

RECEIPTS = ".shapewright"
_DRAFT = ".shapewright-{}.partial"
_FATAL_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_open_drafts: set[Path] = set()


@dataclass(frozen=True)
class Output:
    """A file that a command writes. It overwrites only an unedited earlier version of itself."""

    path: Path
    subject: str
    """A label such as `report`. An existing file is replaced only if written with this label."""

    def _is_unedited(self) -> bool:
        """Returns whether the file is an unedited earlier output with the same subject."""
        try:
            receipt = self._receipt.read_bytes().split()
            return not self.path.is_symlink() and self._checksum(self.path) in receipt
        except OSError:
            return False

    def is_free(self) -> bool:
        """Returns whether the path can be written without losing a file of the user's."""
        return not os.path.lexists(self.path) or self._is_unedited()

    def require_free(self, help: str = "move it away, or name another `--out`") -> None:
        """Raises a Fault if the file cannot be written. Call it before any long work."""
        with naming_failure(self.path), suppress(FileNotFoundError):
            self.path.lstat()
        if not self.is_free():
            message = f"`{self.path}` already exists, and writing here would lose it"
            note = "a command replaces only its own earlier output of the same thing, if unedited"
            raise Fault(FOLDER_UNUSABLE(message, notes=[note], help=help))

    def or_numbered(self) -> "Output":
        """Returns this output or, if its path is taken, the first free `NAME-2.EXT` and so on."""
        names = (self.path.with_stem(f"{self.path.stem}-{number}") for number in count(2))
        numbered = (replace(self, path=path) for path in names)
        return self if self.is_free() else next(filter(Output.is_free, numbered))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yields a temporary file, which replaces `path` if the block ends without an error."""
        self.require_free()
        with naming_failure(self.path):
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                yield file
                file.flush()
                self.require_free()
                # The receipt lists both versions, so it is valid even if the rename fails.
                versions = [path for path in (self.path, Path(file.name)) if path.exists()]
                with atomic_write(self._receipt) as receipt:
                    receipt.write(b"\n".join(map(self._checksum, versions)))

    def write(self, content: bytes) -> None:
        write_all({self: content})

    def remove(self) -> None:
        """Removes the file, but only if it is an unedited earlier output."""
        if self._is_unedited():
            with naming_failure(self.path):
                self.path.unlink()
                self._receipt.unlink()

    @property
    def _receipt(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.path.name)).hexdigest()[:16]
        return self.path.parent / RECEIPTS / name

    def _checksum(self, path: Path) -> bytes:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(self.subject)))
        return digest.hexdigest().encode()


def write_all(contents: Mapping[Output, bytes]) -> None:
    """Writes several files, and replaces none of them until all the contents are written."""
    for output in contents:
        output.require_free()
    with ExitStack() as stack:
        for output, content in contents.items():
            file = stack.enter_context(output.open())
            file.write(content)
            file.flush()


def write_text(path: Path, text: str) -> None:
    """Atomically writes one of the standard files of a run's or a sweep's folder."""
    with naming_failure(path), atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yields a temporary file, which replaces `path` once it is complete and on the disk."""
    draft = path.with_name(_DRAFT.format(f"{path.name[:40]}-{secrets.token_hex(8)}"))
    with _removed_at_exit(draft):
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_drafts(folder: Path) -> None:
    """Removes the temporary files that a killed process left. The caller must lock the folder."""
    for draft in set(folder.glob(_DRAFT.format("*"))) - _open_drafts:
        draft.unlink(missing_ok=True)


@contextmanager
def naming_failure(path: Path, action: str = "written") -> Iterator[None]:
    """Turns the block's OSError into a Fault that names the file and the cause."""
    try:
        yield
    except OSError as error:
        message = f"`{path}` cannot be {action}: {error.strerror or error}"
        raise Fault(FOLDER_UNUSABLE(message)) from None


@contextmanager
def _removed_at_exit(draft: Path) -> Iterator[None]:
    """Removes a temporary file when the block ends, or when a signal terminates the process."""
    with ExitStack() as cleanup:
        is_main_thread = threading.current_thread() is threading.main_thread()
        for number in _FATAL_SIGNALS:
            if is_main_thread and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _clean_up_and_die)
                cleanup.callback(signal.signal, number, signal.SIG_DFL)
        _open_drafts.add(draft)
        cleanup.callback(_remove_draft, draft)
        yield


def _remove_draft(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()
    _open_drafts.discard(draft)


def _clean_up_and_die(number: int, frame: object) -> None:
    for draft in list(_open_drafts):
        _remove_draft(draft)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
