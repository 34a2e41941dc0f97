"""Parses the JSON objects of a file one at a time: one on each line, or the items of an array."""

import io
import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

from shapewright.dataset import DataFile, Place

TOO_DEEP = "the JSON is nested too deeply"
_BLANKS = "\ufeff\x1a \t\n"  # concatenated files have byte order marks in the middle
_NOT_BLANK = re.compile(f"[^{_BLANKS}]")
_PIECE, _ITEM_LIMIT = 2**16, 2**26
_LONGEST_TOKEN = len("-Infinity")
_DECODER = json.JSONDecoder()

_Parsed = tuple[dict[str, Any], Place, int, int]
"""`(JSON object, its place in the file, its length in characters, characters read beyond it)`."""


def parse(file: DataFile) -> Iterator[tuple[dict[str, Any], Place, int, float]]:
    """Yields `(JSON object, its place, its length in characters, fraction of the file read)`."""
    size = file.path.stat().st_size
    with file.path.open("rb") as raw:
        encoding = json.detect_encoding(raw.peek(4))
        character_bytes = len("  ".encode(encoding)) - len(" ".encode(encoding))
        text = io.TextIOWrapper(raw, encoding)
        first = next(filter(None, (line.strip(_BLANKS) for line in _lines(file, text, _PIECE))), "")
        text.seek(0)
        is_document = first.startswith("[") or first == "{"
        objects = _Document(file, text).objects() if is_document else _parse_lines(file, text)
        for value, place, length, buffered in objects:
            bytes_before = max(1, raw.tell() - (length + buffered) * character_bytes)
            yield value, place, length, bytes_before / size


def _lines(file: DataFile, text: IO[str], limit: int = -1) -> Iterator[str]:
    number = 1
    try:
        while line := text.readline(limit):
            yield line
            number += line.endswith("\n")
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        message = f"the line is not {error.encoding.upper()} text"
        raise file.fault(message, (number,), "save the file as UTF-8") from None


def _parse_lines(file: DataFile, text: IO[str]) -> Iterator[_Parsed]:
    fix = "each line must be one whole JSON object, or the whole file one array of them"
    for number, raw_line in enumerate(_lines(file, text), 1):
        line, place = raw_line.strip(_BLANKS), (number, None, None)
        if not line:
            continue
        if line.startswith("["):
            raise file.fault("the line starts a JSON array", place, fix)
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            is_cut = error.pos >= len(line) or error.msg.startswith("Unterminated")
            is_cut |= line.startswith("{") and not line.endswith("}")
            is_cut &= error.msg != "Extra data"
            cause = "cut off" if is_cut else f"not JSON at character {error.pos + 1}: {error.msg}"
            raise file.fault(f"the line is {cause}", place, fix) from None
        except ValueError as error:
            raise file.fault(f"the line is not JSON: {str(error)[:40]}", place, fix) from None
        except RecursionError:
            raise file.fault(TOO_DEEP, place) from None
        if not isinstance(record, dict):
            raise file.fault("the line is not a JSON object", place, fix)
        yield record, place, len(line), 0


class _Document:
    """Parses a JSON array, or objects that span several lines, without loading the whole file."""

    def __init__(self, file: DataFile, text: IO[str]) -> None:
        self._file, self._pieces = file, _lines(file, text, _PIECE)
        self._buffer, self._position, self._line = "", 0, 1
        self._at_eof = False

    def objects(self) -> Iterator[_Parsed]:
        while self._peek():
            if not self._accept("["):
                yield self._object(None)
            elif not self._accept("]"):
                yield from self._items()

    def _items(self) -> Iterator[_Parsed]:
        for item in count(1):
            yield self._object(item)
            if self._accept("]"):
                return
            if not self._accept(","):
                cause = "no `,` or `]` follows it" if self._peek() else "the array is cut off"
                raise self._file.fault(cause, (self._line, None, item))

    def _object(self, item: int | None) -> _Parsed:
        first, place = self._peek(), (self._line, None, item)
        if first != "{":
            cause = f"a JSON object must come here, not `{first}`" if first else "it is cut off"
            raise self._file.fault(cause, place)
        while not (decoded := self._decode(item)):
            if len(self._buffer) - self._position >= _ITEM_LIMIT:
                message = f"the object is longer than {_ITEM_LIMIT:,} characters"
                raise self._file.fault(message, place, "save smaller batches, or JSON lines")
            if self._at_eof:
                raise self._file.fault("it is cut off", place)
            self._refill()
        value, end = decoded
        length = end - self._position
        self._advance_to(end)
        return value, place, length, len(self._buffer) - end

    def _decode(self, item: int | None) -> tuple[dict[str, Any], int] | None:
        try:
            return _DECODER.raw_decode(self._buffer, self._position)
        except json.JSONDecodeError as error:
            margin = 0 if self._at_eof else _LONGEST_TOKEN
            if len(self._buffer) - error.pos <= margin or error.msg.startswith("Unterminated"):
                return None
            self._advance_to(error.pos)
            excerpt = self._buffer[error.pos : error.pos + 20].partition("\n")[0]
            cause = f"it is not JSON at `{excerpt}`: {error.msg}"
        except ValueError as error:
            cause = f"it is not JSON: {str(error)[:40]}"
        except RecursionError:
            cause = TOO_DEEP
        raise self._file.fault(cause, (self._line, None, item))

    def _accept(self, character: str) -> bool:
        if matches := self._peek() == character:
            self._position += 1
        return matches

    def _peek(self) -> str:
        while not (match := _NOT_BLANK.search(self._buffer, self._position)):
            self._advance_to(len(self._buffer))
            if self._at_eof:
                return ""
            self._refill()
        self._advance_to(match.start())
        return match.group()

    def _advance_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _refill(self) -> None:
        parts = [self._buffer[self._position :]]
        missing = min(max(_PIECE, len(parts[0])), _ITEM_LIMIT - len(parts[0]))
        while missing > 0 and (piece := next(self._pieces, "")):
            parts.append(piece)
            missing -= len(piece)
        self._buffer, self._position = "".join(parts), 0
        self._at_eof = missing > 0
