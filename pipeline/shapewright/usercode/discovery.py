"""Finds the user's own modules that a config names, and their imports, without executing any."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import PackageNotFoundError, entry_points, requires
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from shapewright.diagnostics import Code, Fault

CODE_UNUSABLE = Code(
    "S520",
    "a run's copy of your code cannot be made or used",
    "A run copies your own Python modules that it imports into `code/`, up to 2,000 files and 16 "
    "MiB, and uses that copy from then on. Installed packages are not copied. With `code=current`, "
    "a command uses your current files instead.",
)
MOST_FILES, MOST_BYTES = 2000, 16 * 2**20
NO_CODE = (os.devnull,)
"""The import folders of an untrusted run. Means: search none, not even the working directory."""

_SHRINK = "install large packages, move data out of `.py` files, or pass `code=current` for no copy"
_SECRET_NAME = re.compile(r"(^|[._])(secrets?|credentials?|passwords?|api_?keys?)$", re.I)
_ENTRY_POINT = re.compile(r"([^\W\d][\w.]*):[\w./-]+")
_NEVER_IMPORTED = re.compile(r"__name__ == '__main__'|(\w+\.)?TYPE_CHECKING")


class Module(NamedTuple):
    """The source of one of the user's modules."""

    path: Path
    """The module's original file, or the folder of a namespace package."""
    text: bytes | None
    """The source code, or None for a namespace package."""
    copy: Path | None = None
    """The copy in a run's folder that `text` was read from. None if it came from the original."""

    @property
    def package_folder(self) -> Path | None:
        """The package's folder, or None if the module is not a package."""
        if self.text is None:
            return self.path
        return self.path.parent if self.path.stem == "__init__" else None

    def is_current(self) -> bool:
        """Returns whether the original file on disk is unchanged since `text` was read."""
        try:
            return self.text is None or self.path.read_bytes() == self.text
        except OSError:
            return False


def named_code(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields `(dotted key, value)` for each config entry that may name code, like `env.target`."""
    if isinstance(config, dict | list | tuple):
        for name, item in config.items() if isinstance(config, dict) else enumerate(config):
            yield from named_code(item, f"{key}.{name}".lstrip("."))
    elif isinstance(config, str) and key.rpartition(".")[2] in ("target", "learner", "id"):
        yield key, config


def imported_by(config: Any) -> list[str]:
    """Returns the names that a config makes us import, like `nets.MyNet` or `my_envs:Walk-v0`."""
    return [value for key, value in named_code(config) if ":" in value or not key.endswith("id")]


def search_path(folders: Sequence[str]) -> list[str]:
    """Returns where to look for modules: `folders`, then `sys.path`, then the working directory."""
    if tuple(folders) == NO_CODE:
        return list(sys.path)
    return [*folders, *sys.path, str(Path.cwd())]


def find_sources(
    targets: Iterable[str],
    folders: Sequence[str],
    *,
    known: Mapping[str, Module] | None = None,
    is_limited: bool = True,
) -> dict[str, Module]:
    """Returns the user's modules that the targets need, by name, following their imports.

    A target is `module.name`, or an env id such as `module:Name-v0`. A module with a name such as
    `secrets` is left out, unless a target is defined in it. `known` modules are not read again.
    With `is_limited`, raises a Fault if the modules are too many or too large to copy.
    """
    top_level = search_path(folders)
    pending = [target.partition(":")[0] for target in targets]
    named = [f"{target}." for target in pending]
    sources: dict[str, Module] = {}
    skipped, size = {"__main__"}, 0
    while pending:
        parts = pending.pop().split(".")
        for depth in range(1, len(parts) + 1):
            name, parent = ".".join(parts[:depth]), sources.get(".".join(parts[: depth - 1]))
            if name in sources:
                continue
            within = [str(parent.package_folder)] if parent else top_level
            is_leaf = parent and not parent.package_folder
            is_secret = holds_secrets(name) and not any(t.startswith(f"{name}.") for t in named)
            if name in skipped or is_leaf or is_secret:
                break
            if not (source := (known or {}).get(name) or _source(name, within)):
                skipped.add(name)
                break
            sources[name], size = source, size + len(source.text or b"")
            if is_limited and (len(sources) > MOST_FILES or size > MOST_BYTES):
                limit = f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MiB"
                message = f"your modules exceed the limit of {limit}, at `{source.path}`"
                raise Fault(CODE_UNUSABLE(message, help=_SHRINK))
            pending += imports_of(name, source)
    return sources


def holds_secrets(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_users(name: str, file: str | None) -> bool:
    """Returns whether a module is the user's own Python source, and not an installed package's."""
    if not (file and file.endswith(".py")) or name == "__main__":
        return False
    return name.partition(".")[0] not in _libraries() and not is_installed(Path(file))


def _source(name: str, within: Sequence[str]) -> Module | None:
    if not name.rpartition(".")[2].isidentifier() or name in sys.builtin_module_names:
        return None
    spec = _spec(name, within)
    if spec and spec.origin is None:
        folder = Path(next(iter(spec.submodule_search_locations or ())))
        return Module(folder, None) if is_users(name, str(folder / "__init__.py")) else None
    if not (spec and is_users(name, spec.origin)):
        return None
    with suppress(OSError), (path := Path(str(spec.origin)).absolute()).open("rb") as file:
        return Module(path, file.read())
    return None


def _spec(name: str, within: Sequence[str]) -> ModuleSpec | None:
    """Finds a module's spec on the path `within`, or through the finder of an editable install."""
    spec = PathFinder.find_spec(name.rpartition(".")[2], within)
    if "." in name or (spec and spec.origin):
        return spec
    finders = (finder for finder in sys.meta_path if "editable" in repr(finder).lower())
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), spec)


def imports_of(name: str, source: Module) -> Iterator[str]:
    """Yields the dotted names that module `name` may import, even in functions or by a string."""
    try:
        nodes: list[ast.AST] = [ast.parse(source.text or b"")]
    except (SyntaxError, ValueError, RecursionError):
        return  # importing the module reports the error
    package = name if source.package_folder else name.rpartition(".")[0]
    while nodes:
        match node := nodes.pop():
            case ast.If(test, _, orelse) if _NEVER_IMPORTED.fullmatch(ast.unparse(test)):
                nodes += orelse
                continue
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError):
                    base = resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(function, [ast.Constant(str(text)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield text
            case ast.Constant(str(text)) if entry_point := _ENTRY_POINT.fullmatch(text):
                yield entry_point[1]
        nodes += ast.iter_child_nodes(node)


@cache
def is_installed(file: Path) -> bool:
    is_standard = file.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def requirements() -> list[str]:
    """Returns the names of the packages that Shapewright depends on, extras included."""
    with suppress(PackageNotFoundError):
        names = (re.split(r"[^\w.-]", line)[0] for line in requires("shapewright") or ())
        return sorted({"shapewright", *names})
    return []


@cache
def _libraries() -> frozenset[str]:
    """Returns the packages that never count as user code, even in an editable install."""
    entries = entry_points(group="shapewright.plugins")
    plugins = (entry.module.partition(".")[0] for entry in entries)
    dependencies = (name.replace("-", "_") for name in requirements())
    return frozenset({"shapewright", "hydra", *plugins, *dependencies})
