"""Reads one YAML file into plain values, and records the line and column of each value."""

import io
import json
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from shapewright.config.keys import GROUPS, NESTED, STUDY_ENTRY, holds_data, read_key
from shapewright.config.scalars import (
    AMBIGUOUS,
    RETYPE,
    describe_character,
    read_scalar,
    refuse_misread_text,
    suspect_in_line,
)
from shapewright.diagnostics import Code, Diagnostic, Fault, Origin
from shapewright.shapes.arithmetic import LARGEST, LONGEST

# These limits are far above real use, so that only a runaway config is refused.
MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
MAX_POINTS = 10_000

TOO_LARGE = Code(
    "S103",
    "a config exceeds a limit",
    f"A file may have {MAX_BYTES // 1024} KiB, {MAX_DEPTH} levels of nesting, and {MAX_VALUES:,} "
    "values once its aliases are expanded. The same two limits hold for an override and for what "
    f"interpolations expand to. A sweep may have {MAX_POINTS:,} points. A size formula may have "
    f"{LONGEST} characters, and no size may exceed {LARGEST:,}.",
)
UNREADABLE = Code(
    "S101",
    "a file or an override cannot be read",
    "A config file is one YAML mapping in UTF-8 or UTF-16, with each key once and no `!tags`. An "
    "override is `key=value` in Hydra's grammar.",
)

IN_MEMORY: dict[Path, bytes] = {}
"""The YAML of each config that was passed as a Python dict, under a made-up file path."""
_PLAIN = "plain"
_PACKAGE = re.compile(r"\s*#\s*@package\s+(\S+)")
_PREAMBLE = re.compile(r"\s*(#.*|---.*|%.*)?")
_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_VERBATIM = re.compile(
    rf"{NESTED}(defaults|env(\.curriculum\.\d+)?\.args|hydra)\."
    rf"|study\.(tasks|methods)\.$|(study\.|{STUDY_ENTRY})tune\.space\."
)
"""Matches the sections in which a YAML key `a.b` stays one key, and is not `a: {b: ...}`."""
_PARAMS = "hydra.sweeper.params."
"""The key prefix under which a value is kept as text for Hydra, which reads `1,2` as a sweep."""


@dataclass(frozen=True)
class Document:
    values: dict[str, Any]
    origins: dict[str, Origin] = field(default_factory=dict)
    """The file, line and column of each value, by dotted key such as `transforms.0.type`."""
    package: str | None = None
    path: Path | None = None

    def __deepcopy__(self, memo: object) -> "Document":
        return self  # nothing modifies it, and Hydra copies its sources for each composition


def read_document(path: Path, package: str = "") -> Document:
    """Reads a file, or raises a Fault. The result is cached, so callers must not modify it.

    `package` is the key under which the values will be merged, unless a `@package` line sets it.
    """
    here = Path.cwd()
    name = str(path.relative_to(here) if path.is_relative_to(here) else path)
    origin = Origin("", name)
    try:
        with io.BytesIO(IN_MEMORY[path]) if path in IN_MEMORY else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Fault(UNREADABLE(f"cannot read `{name}`: {error.strerror}", origin=origin)) from None
    if len(data) > MAX_BYTES:
        message = f"`{name}` is larger than the limit of {MAX_BYTES // 1024} KiB"
        raise Fault(TOO_LARGE(message, origin=origin))
    return replace(_parse(data, name, package), path=path)


@lru_cache(maxsize=256)
def _parse(data: bytes, name: str, package: str) -> Document:
    try:
        text = data.decode(json.detect_encoding(data))  # YAML has the same encodings as JSON
    except UnicodeDecodeError as error:
        origin = Origin("", name, error.object.count(b"\n", 0, error.start) + 1)
        message = f"`{name}` is not {error.encoding.upper()} text"
        raise Fault(UNREADABLE(message, help="save it as UTF-8", origin=origin)) from None
    return _Reader(text, name, package).document()


class _Composer(yaml.BaseLoader):
    """A YAML composer that leaves unquoted scalars untyped and enforces the size limits."""

    depth = 0
    nodes = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.nodes += 1
        if self.depth > MAX_DEPTH or self.nodes > 2 * MAX_VALUES:
            raise _TooLargeError(self.peek_event().start_mark)  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _TooLargeError(Exception):
    """A size limit was exceeded. The argument is the YAML mark of the position."""


class _Reader:
    def __init__(self, text: str, name: str, package: str) -> None:
        self.text = text
        self.name = name
        self.lines = _LINE_END.split(text)
        preamble = takewhile(_PREAMBLE.fullmatch, self.lines)
        self.package = next((match[1] for match in map(_PACKAGE.match, preamble) if match), None)
        self.root = f"{self.package or package}.".removeprefix("_global_").lstrip(".")
        self.origins: dict[str, Origin] = {}
        self.problems: list[Diagnostic] = []
        self.count = 0

    def document(self) -> Document:
        try:
            roots = [root for root in yaml.compose_all(self.text, _Composer) if root.value != ""]
            for index, root in enumerate(roots):
                if index or not isinstance(root, yaml.MappingNode):
                    self._refuse_suspects(root.start_mark.line, root.end_mark.line)
                    message = "a config is one mapping of `key: value` lines, and this is not it"
                    raise Fault(UNREADABLE(message, origin=self._at(root.start_mark)))
            values = self._value(roots[0], "", 1) if roots else {}
        except _TooLargeError as error:
            limit = f"{MAX_DEPTH} levels of nesting or of {MAX_VALUES:,} values"
            message = f"`{self.name}` exceeds the limit of {limit}, with its aliases expanded"
            raise Fault(TOO_LARGE(message, origin=self._at(error.args[0]))) from None
        except yaml.YAMLError as error:
            if mark := getattr(error, "problem_mark", None):
                # A non-breaking space after a key's colon makes YAML fail only on a later line.
                self._refuse_suspects(0, mark.line, f"YAML then fails at line {mark.line + 1}")
            raise Fault(self._syntax_error(error)) from None
        if self.problems:
            raise Fault(*dict.fromkeys(self.problems))
        return Document(values, self.origins, self.package)

    def _value(self, node: yaml.Node, prefix: str, depth: int) -> Any:
        self.count += 1
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise _TooLargeError(node.start_mark)
        origin = self._at(node.start_mark, node.end_mark)
        try:
            if node.tag == _PLAIN:
                if node.start_mark.line < node.end_mark.line:
                    self._refuse_suspects(node.start_mark.line, node.end_mark.line)
                return read_scalar(node.value, origin)
            if node.tag == _Composer.DEFAULT_SCALAR_TAG and isinstance(node, yaml.ScalarNode):
                return node.value
            if node.tag == _Composer.DEFAULT_MAPPING_TAG and isinstance(node, yaml.MappingNode):
                return self._mapping(node, prefix, depth)
            if node.tag == _Composer.DEFAULT_SEQUENCE_TAG and isinstance(node, yaml.SequenceNode):
                items = {f"{prefix}{index}": item for index, item in enumerate(node.value)}
                for key, item in items.items():
                    self.origins[key] = self._at(item.start_mark, item.end_mark)
                return [self._value(item, f"{key}.", depth + 1) for key, item in items.items()]
            raise Fault(UNREADABLE(f"the tag `{node.tag}` is not read", origin=origin))
        except Fault as fault:
            self.problems += fault.diagnostics
            return None

    def _mapping(self, node: yaml.MappingNode, prefix: str, depth: int) -> dict[Any, Any]:
        inherited: dict[Any, Any] = {}
        values: dict[Any, Any] = {}
        plain_keys: set[Any] = set()
        for key, item in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            end = item.end_mark if item.end_mark.line == key.start_mark.line else key.end_mark
            origin = self._at(key.start_mark, end)
            name = self._name(key, item, origin)
            if name == "<<":
                bases = item.value if isinstance(item, yaml.SequenceNode) else [item]
                for base in reversed(bases):
                    if not isinstance(base, yaml.MappingNode):
                        raise Fault(UNREADABLE("`<<` merges only mappings", origin=origin))
                    inherited |= self._value(base, prefix, depth + 1) or {}
                continue
            is_whole = keeps_dots(self.root + prefix)
            parts, inner, is_plain = [], prefix, key.tag == _PLAIN
            for text in [name] if is_whole else name.split("."):
                parts.append(read_key(self.root + inner, text, origin) if is_plain else text)
                self.origins[f"{inner}{parts[-1]}"] = origin
                inner += f"{parts[-1]}."
            is_swept = item.tag == _PLAIN and self.root + inner == f"{_PARAMS}{parts[-1]}."
            value = item.value if is_swept else self._value(item, inner, depth + len(parts))
            for part in reversed(parts[1:]):
                value = {part: value}
            if parts[0] in GROUPS and re.fullmatch(STUDY_ENTRY, self.root + prefix):
                value = _with_preset_in_defaults(values, parts[0], value)
            if (len(parts) == 1 and parts[0] in plain_keys) or not join_into(
                values, parts[0], value
            ):
                message = f"`{prefix}{name}` is set twice"
                self.problems.append(UNREADABLE(message, help="keep one", origin=origin))
            if len(parts) == 1:
                plain_keys.add(parts[0])
        return inherited | values

    def _name(self, key: yaml.Node, item: yaml.Node, origin: Origin) -> str:
        if not isinstance(key, yaml.ScalarNode):
            raise Fault(UNREADABLE("a key must be a plain name", origin=origin))
        if key.tag != _PLAIN:
            return str(key.value)
        if key.value.isdigit() and (item.tag, item.value) == (_PLAIN, ""):
            message = f"the comma before `{key.value}` splits a number in two"
            fix = "write thousands as `1000` or `1_000`, and a fraction as `0.99`"
            raise Fault(AMBIGUOUS(message, help=fix, origin=origin))
        refuse_misread_text(key.value, origin)
        return str(key.value)

    def _refuse_suspects(self, first: int, last: int, *notes: str) -> None:
        for number, line in enumerate(self.lines[first : last + 1], first):
            if suspect := suspect_in_line(line):
                origin = Origin(line, self.name, number + 1, suspect.end(), 1)
                message = f"this line has {describe_character(suspect)}"
                raise Fault(AMBIGUOUS(message, notes=notes, help=RETYPE, origin=origin))

    def _syntax_error(self, error: yaml.YAMLError) -> Diagnostic:
        if isinstance(error, yaml.reader.ReaderError):
            origin = Origin("", self.name, self.text.count("\n", 0, error.position) + 1)
            message = f"`{self.name}` holds a control character"
            return UNREADABLE(message, help="save it as UTF-8 text", origin=origin)
        assert isinstance(error, yaml.MarkedYAMLError)
        origin = self._at(error.problem_mark)
        opened = self._at(error.context_mark) if error.context_mark else origin
        fix = None
        for suspect in (opened, origin):
            if suspect.text.startswith("```"):
                origin, fix = suspect, "remove Markdown's fences from around it"
            elif "\t" in suspect.text:
                origin, fix = suspect, "this line has a tab: use spaces"
            elif re.search(r"[\[{].*[^\"']\$\{", suspect.text):
                origin, fix = suspect, 'inside `[ ]` or `{ }`, quote an interpolation: "${key}"'
        notes = [f"{error.context}, from line {opened.line}"] if opened.line != origin.line else []
        return UNREADABLE(f"invalid YAML: {error.problem}", notes=notes, help=fix, origin=origin)

    def _at(self, start: Any, end: Any = None) -> Origin:
        line = min(start.line, len(self.lines) - 1)
        text = self.lines[line]
        stop = end.column if end and end.line == start.line else len(text)
        return Origin(text, self.name, line + 1, start.column + 1, max(1, stop - start.column))


def _with_preset_in_defaults(values: dict[Any, Any], group: str, value: Any) -> Any:
    """Lets `env: lbf` stand beside `env.args.sight: 2`, by moving the preset into `defaults`.

    `value` is about to be added to `values` under the key `group`. Returns what to add instead.
    """
    earlier = values.get(group)
    if {type(earlier), type(value)} != {str, dict}:
        return value
    preset, settings = (earlier, value) if isinstance(earlier, str) else (value, earlier)
    if isinstance(defaults := values.setdefault("defaults", []), list):
        defaults.append({group: preset})
    del values[group]
    return settings


def keeps_dots(prefix: str) -> bool:
    """Returns whether a key such as `a.b` is one name under this prefix, and not a nested key."""
    return bool(_VERBATIM.match(prefix)) or holds_data(prefix)


def join_into(values: dict[Any, Any], name: Any, value: Any) -> bool:
    """Sets `values[name]`, merging dict into dict. Returns False if a value would be set twice."""
    if name not in values:
        values[name] = value
        return True
    both = isinstance(value, dict) and isinstance(values[name], dict)
    return both and all(join_into(values[name], key, item) for key, item in value.items())
