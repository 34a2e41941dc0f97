"""Locates an error or a call in the user's own source files."""

import inspect
import linecache
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from types import FrameType
from typing import Any

from shapewright.diagnostics import Fault, Origin
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.usercode.discovery import is_installed

_OUR_PACKAGES = {"shapewright", "shapewright_plugins"}


def users_line(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    """Returns the file and line of the first frame outside Shapewright and installed packages."""
    for frame, number in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        if package not in _OUR_PACKAGES and not (file.startswith("<") or is_installed(Path(file))):
            return file, number
    return None


def is_ours(kind: type) -> bool:
    """Returns whether a class is part of Shapewright or of its built-in plugins."""
    return kind.__module__.partition(".")[0] in _OUR_PACKAGES


def line_of_error(error: BaseException) -> Origin | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return as_origin((error.filename, error.lineno))
    return as_origin(users_line(reversed(list(traceback.walk_tb(error.__traceback__)))))


def line_of_function(function: Any, name: str | None = None) -> Origin | None:
    """Returns a function's `def` line or, given a `name`, its first line that uses that name."""
    try:
        lines, first = inspect.getsourcelines(function)
    except (OSError, TypeError):
        return None
    pattern = rf"\b{re.escape(name)}\b" if name else r"\bdef "
    found = next((n for n, line in enumerate(lines, first) if re.search(pattern, line)), None)
    return as_origin((inspect.getfile(inspect.unwrap(function)), found)) if found else None


def line_in_methods(owner: object, *methods: str, name: str | None = None) -> Origin | None:
    """Works like `line_of_function`, on those of an object's methods that the user has written."""
    classes = [vars(kind) for kind in type(owner).__mro__ if not is_ours(kind)]
    functions = [members[method] for members in classes for method in methods if method in members]
    return next(filter(None, (line_of_function(function, name) for function in functions)), None)


def as_origin(line: tuple[str, int] | None) -> Origin | None:
    if line is None:
        return None
    linecache.checkcache(line[0])
    path, text = Path(line[0]), linecache.getline(*line).rstrip()
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    code = text.lstrip()
    return Origin(text, str(name), line[1], len(text) - len(code) + 1, len(code))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {shorten(str(error), 300)}"


@contextmanager
def reporting_build_errors(what: str, *keys: str, notes: Iterable[str] = ()) -> Iterator[None]:
    """Turns an exception into the Fault "`what` cannot be built", at the user's line and `keys`."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        message, origin = f"{what} cannot be built: {describe_error(error)}", line_of_error(error)
        raise Fault(CANNOT_BUILD(message, *keys, notes=notes, origin=origin)) from error
