"""Decides whether a stored run may execute the code that it holds or names.

A run signs everything that decides what it executes with the user's key. A run without valid
signatures needs `--trust`, unless it names nothing but the shipped presets.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from shapewright.config.document import read_document
from shapewright.config.merging import walk
from shapewright.config.snapshot import NO_PRESETS
from shapewright.config.source import shipped_configs
from shapewright.diagnostics import Code, Fault, listing
from shapewright.diagnostics.render import printable
from shapewright.plan import Plan
from shapewright.runs.folder import CODE, CONFIG, PROVENANCE, Outcome, RunFolder, read_record
from shapewright.runs.signing import key_id, keyed_digest
from shapewright.tracking.run_files import OUTCOME, PLAN
from shapewright.usercode.copies import MANIFEST, is_copy, read_copy
from shapewright.usercode.discovery import Module, named_code

UNTRUSTED = Code(
    "S521",
    "a run from elsewhere would execute code",
    "A run's folder can hold Python modules, and its config can name any function on your machine. "
    "Your own runs are signed with a key in your user's config folder. A run that came from "
    "elsewhere, or whose code or config was altered, executes nothing until you pass `--trust`, or "
    "`trust=True` in Python. A run that names only presets needs no flag.",
)

_PLAIN_ID = re.compile(r"[\w-]+(/[\w-]+)?")
_RESOLVER = re.compile(r"\$\{[^}]*:")
_MOST_LISTED = 40
_is_trusting: ContextVar[bool] = ContextVar("is_trusting", default=False)


@contextmanager
def trusting(trust: bool = True) -> Iterator[None]:
    """If `trust` (the `--trust` flag), lets any run opened in the block execute its code."""
    token = _is_trusting.set(trust or _is_trusting.get())
    try:
        yield
    finally:
        _is_trusting.reset(token)


def is_trusting() -> bool:
    return _is_trusting.get()


def distrust_reason(folder: RunFolder, *, with_code: bool = True) -> str | None:
    """Returns why the run is not known to be the user's own and unaltered, or None if it is."""
    provenance = folder.provenance()
    if folder.outcome().has_provenance and provenance is None:
        return f"has lost its `{PROVENANCE}`"
    if provenance is None or provenance.key_id is None:
        return None if _is_untouched(folder) else "is unsigned, and is not as you left it here"
    if provenance.key_id != key_id():
        return "was made by another user or on another machine"
    altered = [
        name
        for name, content in signed_parts(folder).items()
        if (with_code or name != CODE)
        and signature(folder, name, content) not in provenance.signatures
    ]
    return f"has been altered in {listing(altered)}" if altered else None


def refuse_named_code(folder: RunFolder, reason: str) -> None:
    """Raises a Fault, giving `reason` for distrust, if a run names code that no preset names."""
    values = read_document(folder.path / CONFIG).values if folder.has_begun else {}
    lines = _executed_by_hydra(values) + _executed_by(values)
    source_plans = (read_record(path, Plan) for path in folder.borrowed.glob("*.json"))
    for plan in filter(None, [folder.plan(), *source_plans]):
        lines += _executed_by(plan.config) + _executed_by(plan.defaults)
    if lines:
        for copy in _code_copies(folder):
            lines += [f"`{path.relative_to(folder.path)}`" for path in sorted(copy.rglob("*.py"))]
        raise untrusted(folder.path, reason, lines)


def untrusted(folder: Path, reason: str, lines: Sequence[str]) -> Fault:
    """Returns the error for an untrusted folder. `lines` list the code that it would execute."""
    notes = [printable(line)[:200] for line in dict.fromkeys(lines)]
    if len(notes) > _MOST_LISTED:
        notes[_MOST_LISTED:] = [f"and {len(notes) - _MOST_LISTED:,} more"]
    message = f"`{folder}` {reason}, and would execute the following"
    fix = "if you trust its author and have read that code, pass `--trust` (`trust=True` in Python)"
    return Fault(UNTRUSTED(message, notes=notes, help=fix))


def is_at_home(folder: Path, place: str | None) -> bool:
    """Returns whether a folder belongs to this user, and is at the `place` where it was made."""
    places = {os.path.normpath(folder.absolute()), str(folder.resolve())}
    is_owner = not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid()
    return is_owner and os.path.normpath(place or "") in places


def signature(folder: RunFolder, name: str, content: bytes) -> str | None:
    return keyed_digest("run", folder.outcome().wandb_id, name, content)


def signed_parts(folder: RunFolder) -> dict[str, bytes]:
    """Returns the bytes to sign, by file name: the run's config, Plan, import folders and code."""
    parts = {OUTCOME: outcome_content(folder.outcome())}
    if plan := folder.plan():
        parts[PLAN] = plan_content(plan)
    for path in (folder.path / CONFIG, *folder.borrowed.glob("*.json"), *_code_copies(folder)):
        with suppress(OSError, Fault):  # what cannot be read cannot be executed
            if path.is_dir():
                content = copy_content((path / MANIFEST).read_bytes(), read_copy(path))
            else:
                content = text_content(path.read_text("utf-8", "backslashreplace"))
            parts[path.relative_to(folder.path).as_posix()] = content
    return parts


def outcome_content(outcome: Outcome) -> bytes:
    return repr((outcome.folders, outcome.place)).encode()


def text_content(text: str) -> bytes:
    """Returns the bytes of a config to sign: all but blank lines and comments, which may change."""
    lines = (line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return "\n".join(lines).encode(errors="backslashreplace")


def plan_content(plan: Plan) -> bytes:
    """Returns the bytes of a Plan to sign: its config and defaults, from which it is rebuilt."""
    text = plan.model_dump_json(include={"config", "defaults"})
    return json.dumps(json.loads(text)).encode()  # the keys 1 and "1" become one, as when stored


def copy_content(manifest: bytes, modules: Mapping[str, Module]) -> bytes:
    texts = sorted((name, module.text or b"") for name, module in modules.items())
    return repr((manifest, texts)).encode()


def _code_copies(folder: RunFolder) -> list[Path]:
    return list(filter(is_copy, [folder.code, *folder.borrowed.glob("*")]))


def _is_untouched(folder: RunFolder) -> bool:
    """Returns whether an unsigned run is this user's, unmoved, and imports only its Plan's code."""
    if not is_at_home(folder.path, folder.outcome().place):
        return False
    if not (folder.has_begun and (plan := folder.plan())):
        return True
    values, planned = read_document(folder.path / CONFIG).values, dict(named_code(plan.config))
    is_same = all("${" in value or planned.get(key) == value for key, value in named_code(values))
    return is_same and not _executed_by_hydra(values)


def _executed_by(config: Any) -> list[str]:
    """Lists, for an error message, a config's non-preset imports and `${resolver:...}` calls."""
    lines = [
        f"`{key}`: {value}"
        for key, value in named_code(config)
        if value not in _presets_code() and not (key.endswith("id") and _PLAIN_ID.fullmatch(value))
    ]
    texts = ((key, value) for key, value in walk(config, "") if isinstance(value, str))
    return lines + [f"`{key}` reads {value}" for key, value in texts if _RESOLVER.search(value)]


def _executed_by_hydra(values: Mapping[str, Any]) -> list[str]:
    """Returns a message line per key of a stored config that makes Hydra load other files."""
    defaults = values.get("defaults")
    is_plain = isinstance(defaults, list) and all(entry in NO_PRESETS for entry in defaults)
    keys = [key for key in values if str(key).partition(".")[0] == "hydra"]
    if not is_plain:
        keys.append("defaults")
    return [f"`{key}`: {values.get(key)}" for key in keys]


@cache
def _presets_code() -> frozenset[str]:
    presets = map(read_document, (shipped_configs() / "env").glob("*.yaml"))
    return frozenset(value for preset in presets for _, value in named_code(preset.values))
