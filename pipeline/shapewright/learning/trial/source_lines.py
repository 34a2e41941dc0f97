"""Finds the line of the user's own file among the frames of a call."""

import linecache
import traceback
from collections.abc import Iterable
from pathlib import Path
from textwrap import shorten
from types import FrameType

from shapewright.diagnostics import Origin
from shapewright.usercode.discovery import is_installed

Frames = Iterable[tuple[FrameType, int]]
_OURS = {"shapewright", "shapewright_plugins"}


def users_line(frames: Frames) -> tuple[str, int] | None:
    """Returns the file and line of the first frame that is neither ours nor an installed one."""
    for frame, number in frames:
        package, file = (
            str(frame.f_globals.get("__name__")).partition(".")[0],
            frame.f_code.co_filename,
        )
        if package not in _OURS and not (file.startswith("<") or is_installed(Path(file))):
            return file, number
    return None


def line_of_error(error: BaseException) -> Origin | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return as_origin((error.filename, error.lineno))
    return as_origin(users_line(reversed(list(traceback.walk_tb(error.__traceback__)))))


def as_origin(place: tuple[str, int] | None) -> Origin | None:
    if place is None:
        return None
    linecache.checkcache(place[0])
    path, text = Path(place[0]), linecache.getline(*place).rstrip()
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    code = text.lstrip()
    return Origin(text, str(name), place[1], len(text) - len(code) + 1, len(code))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {shorten(str(error), 300)}"
