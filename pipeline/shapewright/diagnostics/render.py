"""Renders a diagnostic as terminal text, as JSON, or as a GitHub annotation."""

import re
from dataclasses import replace
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from shapewright.diagnostics.record import Diagnostic

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LONGEST_LINE = 160


def printable(text: str) -> str:
    """Escapes control characters, so that user text cannot control a terminal or a CI log."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def as_text(diagnostic: Diagnostic) -> Text:
    """Renders the message, the source line with carets, the notes and the fix."""
    colour = "bold red" if diagnostic.severity == "error" else "bold yellow"
    text = Text.assemble(
        (f"{diagnostic.severity}[{diagnostic.code}]", colour),
        (f": {printable(diagnostic.message)}", "bold"),
    )
    origin = diagnostic.origin
    number = str(origin.line or "") if origin else ""
    margin = " " * (max(len(number), 1) + 2)

    def add(gutter: str, body: str = "", style: str = "") -> None:
        text.append(f"\n{gutter}", "blue")
        text.append(f" {printable(body)}" if body else "", style)

    if origin and origin.text:
        place = f"{origin.file}:{origin.line}:{origin.column}" if origin.file else "command line"
        start = max(0, origin.column - _LONGEST_LINE // 2)
        line = origin.text[start : start + _LONGEST_LINE]
        before = line[: origin.column - 1 - start]
        carets = "^" * max(1, cell_len(line[len(before) :][: origin.width]))
        add(f"{margin[1:]}-->", place)
        add(f"{margin}|")
        add(f" {number or ' '} |", line)
        pointer = " " * cell_len(printable(before)) + f"{carets} {diagnostic.label or ''}"
        add(f"{margin}|", pointer.rstrip(), colour)
        diagnostic = replace(diagnostic, label=None)  # already shown, so not repeated as a note
    elif origin and origin.file:
        add(f"{margin[1:]}-->", f"{origin.file}:{origin.line}" if origin.line else origin.file)
    for remark in _remarks(diagnostic):
        add(f"{margin}=", remark)
    return text


def as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    """Returns a diagnostic as a dict. `file` and `line` are None for a command-line value."""
    return {
        "code": diagnostic.code,
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "key": diagnostic.key,
        "file": diagnostic.file,
        "line": diagnostic.line,
        "help": diagnostic.help,
        "notes": _notes(diagnostic),
    }


def as_annotation(diagnostic: Diagnostic) -> str:
    """Returns a GitHub Actions workflow command, escaped so that it is always one line."""
    properties: dict[str, object] = {}
    lines = [diagnostic.message]
    if diagnostic.origin and diagnostic.file:
        properties = {"file": diagnostic.file}
        if diagnostic.line:
            properties |= {"line": diagnostic.line, "col": diagnostic.origin.column}
    elif diagnostic.origin:
        lines.append(f"in {diagnostic.origin}")
    properties["title"] = diagnostic.code
    lines += _remarks(diagnostic)
    pairs = ",".join(f"{name}={_escape(str(value), ':,')}" for name, value in properties.items())
    message = _escape("\n".join(map(printable, lines)))
    return f"::{diagnostic.severity} {pairs}::{message}"


def _notes(diagnostic: Diagnostic) -> list[str]:
    return [*filter(None, [diagnostic.label]), *diagnostic.notes]


def _remarks(diagnostic: Diagnostic) -> list[str]:
    notes = [f"note: {note}" for note in _notes(diagnostic)]
    return [*notes, f"help: {diagnostic.help}"] if diagnostic.help else notes


def _escape(text: str, also: str = "") -> str:
    return "".join(f"%{ord(char):02X}" if char in "%\r\n" + also else char for char in text)
