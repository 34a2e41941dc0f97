"""Finds the JSON objects of a file one at a time: a line each, or the items of an array."""

import io
import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any, NamedTuple

from shapewright.dataset import DataFile
from shapewright.dataset.rows import Place

TOO_DEEP = "it is nested too deeply"
_BLANKS = "\ufeff\x1a \t\n"  # files that were joined end to end have a mark at the start of each
_NOT_BLANK = re.compile(f"[^{_BLANKS}]")
_PIECE, _ITEM_LIMIT = 2**16, 2**26
_LONGEST_TOKEN = len("-Infinity")
_DECODER = json.JSONDecoder()

_Parsed = tuple[dict[str, Any], Place, int, int]
"""An object, its place, its length, and how many characters beyond it have been read."""


class JsonObject(NamedTuple):
    """One object of a file: a step or a batch."""

    value: dict[str, Any]
    place: Place
    characters: int
    share: float
    """How much of the file lies before it."""


def objects(file: DataFile) -> Iterator[JsonObject]:
    """Yields a file's objects. Memory follows the largest of them, and not the file."""
    size = file.path.stat().st_size
    with file.path.open("rb") as raw:
        encoding = json.detect_encoding(raw.peek(4))
        width = len("  ".encode(encoding)) - len(" ".encode(encoding))
        text = io.TextIOWrapper(raw, encoding)
        first = next(filter(None, (each.strip(_BLANKS) for each in _lines(file, text, _PIECE))), "")
        text.seek(0)
        is_document = first.startswith("[") or first == "{"
        parsed = _Document(file, text).objects() if is_document else _by_line(file, text)
        for value, place, length, ahead in parsed:
            before = max(1, raw.tell() - (length + ahead) * width)
            yield JsonObject(value, place, length, before / size)


def _lines(file: DataFile, text: IO[str], limit: int = -1) -> Iterator[str]:
    """Yields the lines, those of more than `limit` characters in pieces."""
    number = 1
    try:
        while line := text.readline(limit):
            yield line
            number += line.endswith("\n")
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        message = f"the line is not {error.encoding.upper()} text"
        raise file.fault(message, number, help="save the file as UTF-8") from None


def _by_line(file: DataFile, text: IO[str]) -> Iterator[_Parsed]:
    for number, whole in enumerate(_lines(file, text), 1):
        if line := whole.strip(_BLANKS):
            yield _parsed(file, line, number), (number, None, None), len(line), 0


def _parsed(file: DataFile, line: str, number: int) -> dict[str, Any]:
    fix = "each line must be one whole JSON object, or the whole file one array of them"
    if line.startswith("["):
        raise file.fault("the line starts a JSON array", number, help=fix)
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(line) or error.msg.startswith("Unterminated")
        is_cut |= line.startswith("{") and not line.endswith("}")
        is_cut &= error.msg != "Extra data"
        cause = "is cut off" if is_cut else f"is not JSON at character {error.pos + 1}: {error.msg}"
        raise file.fault(f"the line {cause}", number, help=fix) from None
    except ValueError as error:
        raise file.fault(f"the line is not JSON: {str(error)[:40]}", number, help=fix) from None
    except RecursionError:
        raise file.fault(TOO_DEEP, number) from None
    if not isinstance(record, dict):
        raise file.fault("the line is not a JSON object", number, help=fix)
    return record


class _Document:
    """JSON whose line ends mean nothing: arrays of objects, or objects, one after another."""

    def __init__(self, file: DataFile, text: IO[str]) -> None:
        self._file, self._pieces = file, _lines(file, text, _PIECE)
        self._held, self._at, self._line = "", 0, 1
        """Some text, how much of it has been parsed, and the line at that point."""
        self._is_all_read = False

    def objects(self) -> Iterator[_Parsed]:
        while self._peek():
            if not self._take("["):
                yield self._object(None)
            elif not self._take("]"):
                yield from self._items()

    def _items(self) -> Iterator[_Parsed]:
        for item in count(1):
            yield self._object(item)
            if self._take("]"):
                return
            if not self._take(","):
                cause = "no `,` or `]` follows it" if self._peek() else "the array is cut off"
                raise self._file.fault(cause, self._line, None, item)

    def _object(self, item: int | None) -> _Parsed:
        first, place = self._peek(), (self._line, None, item)
        if first != "{":
            cause = f"a JSON object must come here, not `{first}`" if first else "it is cut off"
            raise self._file.fault(cause, *place)
        while not (found := self._decoded(item)):
            if len(self._held) - self._at >= _ITEM_LIMIT:
                message = f"the object is longer than {_ITEM_LIMIT:,} characters"
                raise self._file.fault(message, *place, help="save smaller batches, or JSON lines")
            if self._is_all_read:
                raise self._file.fault("it is cut off", *place)
            self._read_on()
        value, end = found
        length = end - self._at
        self._move_to(end)
        return value, place, length, len(self._held) - end

    def _decoded(self, item: int | None) -> tuple[dict[str, Any], int] | None:
        """Returns the next object and its end, or None if it may go on beyond the held text."""
        try:
            return _DECODER.raw_decode(self._held, self._at)
        except json.JSONDecodeError as error:
            is_near_end = len(self._held) - error.pos <= _LONGEST_TOKEN and not self._is_all_read
            if is_near_end or error.pos == len(self._held) or error.msg.startswith("Unterminated"):
                return None
            self._move_to(error.pos)
            shown = self._held[error.pos : error.pos + 20].partition("\n")[0]
            cause = f"it is not JSON at `{shown}`: {error.msg}"
        except ValueError as error:
            cause = f"it is not JSON: {str(error)[:40]}"
        except RecursionError:
            cause = TOO_DEEP
        raise self._file.fault(cause, self._line, None, item)

    def _take(self, character: str) -> bool:
        """Passes over the next character, if it is this one."""
        is_there = self._peek() == character
        self._at += is_there
        return is_there

    def _peek(self) -> str:
        """Returns the next character that is not blank, or nothing at the end of the file."""
        while not (found := _NOT_BLANK.search(self._held, self._at)):
            self._move_to(len(self._held))
            if self._is_all_read:
                return ""
            self._read_on()
        self._move_to(found.start())
        return found.group()

    def _move_to(self, position: int) -> None:
        self._line += self._held.count("\n", self._at, position)
        self._at = position

    def _read_on(self) -> None:
        """Doubles the text that is not yet parsed, so that a long object is tried few times."""
        parts = [self._held[self._at :]]
        wanted = min(max(_PIECE, len(parts[0])), _ITEM_LIMIT - len(parts[0]))
        while wanted > 0 and (piece := next(self._pieces, "")):
            parts.append(piece)
            wanted -= len(piece)
        self._held, self._at = "".join(parts), 0
        self._is_all_read = wanted > 0
