"""Writes and reads a run's copy of the user's modules: the source files and a manifest."""

import ast
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from shapewright.diagnostics import Fault
from shapewright.outputs import atomic_write, naming_failure
from shapewright.usercode.discovery import CODE_UNUSABLE, Module

MANIFEST = "modules.manifest"
"""The JSON file in a run's `code/` that lists each copied module's file and original path."""


def is_copy(folder: str | Path) -> bool:
    return Path(folder, MANIFEST).is_file()


def as_files(sources: Mapping[str, Module], folder: Path) -> dict[str, bytes]:
    """Returns `{relative path: content}` for the modules' copies in `folder`, and their index."""
    files, manifest = {}, {}
    for name, source in sorted(sources.items()):
        file = None
        if source.text is not None:
            file = name.replace(".", "/") + ("/__init__.py" if source.package_folder else ".py")
            files[file] = source.text
        places = [str(source.path), os.path.relpath(source.path, folder)]
        manifest[name] = {"file": file, "places": places}
    return files | {MANIFEST: json.dumps(manifest, indent=1).encode()}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with naming_failure(path := folder / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(content)


def read_copy(folder: Path) -> dict[str, Module]:
    """Reads the modules in a run's `code/`, by name. Each keeps its original file's `path`."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {name: _read_module(folder, **entry) for name, entry in manifest.items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        cause = f"`{error.filename}` is missing" if isinstance(error, OSError) else "it is damaged"
        message = f"the run's copy of its code in `{folder}` cannot be read: {cause}"
        fix = "restore it, or pass `code=current` to use today's files"
        raise Fault(CODE_UNUSABLE(message, help=fix)) from None


def digest_of(sources: Mapping[str, Module]) -> str | None:
    """Returns a digest of the code that ignores comments and formatting, or None for no code."""
    texts = [(name, _normalise(code.text)) for name, code in sorted(sources.items()) if code.text]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16] if texts else None


def _read_module(folder: Path, file: str | None, places: list[str]) -> Module:
    """Reads the copied module `folder/file`. `places` are the paths where its original may be."""
    originals = [Path(os.path.normpath(folder / place)) for place in places]
    copy = folder / file if file else None
    path = next(filter(Path.exists, originals), None)
    path = path or next((first for first in originals[:1] if first.parent.is_dir()), copy or folder)
    return Module(path, copy.read_bytes() if copy else None, copy)


def _normalise(text: bytes) -> str | bytes:
    try:
        return ast.unparse(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return text
