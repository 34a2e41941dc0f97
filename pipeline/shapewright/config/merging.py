"""Merges config files and overrides in order, and records where each value was set."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from shapewright.component.frozen import thaw
from shapewright.config.document import Document
from shapewright.config.keys import ARGUMENTS, TUNED, first_key
from shapewright.diagnostics import Code, Fault, Origin
from shapewright.shapes.keys import under

NO_SUCH_ITEM = Code(
    "S105",
    "an override changes a key or a list item that does not exist",
    "`~key` removes a key that is set. `list.N` changes an existing item of a list, counted from "
    "0. To add an item, give the whole list.",
)

MISSING: Any = object()
ALIAS = re.compile(r"\$\{\s*(\w[\w.-]*)\s*\}")
_OPTIONAL = ("policies", "self_play", "init")
"""The sections that `null` switches off."""
_EXCLUDES = {"env.id": "target", "env.target": "id"}


class Setting(NamedTuple):
    layer: int
    origin: Origin
    value: Any


def select(tree: Any, key: str) -> Any:
    """Returns the value at a dotted key, or MISSING."""
    names, rest = follow(tree, key)
    return MISSING if rest else reduce(getitem, names, tree)


def follow(tree: Any, key: str) -> tuple[list[Any], list[str]]:
    """Follows a dotted key into `tree`. Returns the steps that exist, and the parts left over.

    For `a.0.x` in `{"a": [{}]}`, that is `(["a", 0], ["x"])`.
    """
    names, parts = [], key.split(".")
    while parts:
        if isinstance(tree, list) and parts[0].isdecimal() and int(parts[0]) < len(tree):
            name, parts = int(parts[0]), parts[1:]
        elif isinstance(tree, dict) and (match := first_key(tree, parts)):
            name, parts = match
        else:
            break
        names.append(name)
        tree = tree[name]
    return names, parts


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def walk(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Yields `(key, value)`, and then `(dotted key, item)` for everything nested in `value`."""
    yield key, value
    for name, item in children(value):
        yield from walk(item, f"{key}.{name}" if key else str(name))


def leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields `(dotted key, value)` for each value that is not a dict with entries."""
    for name, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def map_leaves(value: Any, change: Callable[[Any, str], Any], key: str = "") -> Any:
    """Returns a copy of a tree, with each leaf replaced by `change(leaf, dotted_key)`."""
    if not isinstance(value, dict | list):
        return change(value, key)
    prefix = f"{key}." if key else ""
    items = {name: map_leaves(item, change, f"{prefix}{name}") for name, item in children(value)}
    return items if isinstance(value, dict) else list(items.values())


@dataclass
class Written:
    """The config as written: merged, with its interpolations unresolved."""

    tree: dict[str, Any] = field(default_factory=dict)
    history: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    layer: int = 0
    """The number of merge steps so far. Each file is one step, and all overrides are the last."""
    dropped: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    """The assignments to each key that was discarded, as when its section got another `type`."""

    def next_layer(self) -> "Written":
        return Written(thaw(self.tree), dict(self.history), self.layer + 1, self.dropped)

    def merge(self, document: Document) -> None:
        for name, value in document.values.items():
            self._merge(self.tree, name, name, value, document.origins)
            if name in ("algorithm", "model"):
                self._overrule_tuned_groups(name, [option for option, _ in children(value)])

    def delete(self, key: str, origin: Origin) -> None:
        names, rest = follow(self.tree, key)
        if rest:
            raise Fault(NO_SUCH_ITEM(f"there is no `{key}` to remove", key, origin=origin))
        parent: Any = reduce(getitem, names[:-1], self.tree)
        if isinstance(parent, list):
            self._shift_items(key.rpartition(".")[0], names[-1])
        else:
            self._forget(key)
        del parent[names[-1]]
        self.history[key] = self.history.get(key) or (Setting(self.layer, origin, None),)

    def _merge(
        self, parent: Any, name: Any, key: str, new: Any, origins: dict[str, Origin]
    ) -> None:
        old = parent[name] if isinstance(parent, list) else parent.get(name, MISSING)
        if new is None and isinstance(old, dict) and "." not in key and key not in _OPTIONAL:
            return  # an empty section heading changes nothing
        if isinstance(new, dict) and isinstance(old, str) and (alias := ALIAS.fullmatch(old)):
            old = parent[name] = self._copy(alias[1], key)
        if not isinstance(new, dict) or not isinstance(old, dict | list):
            if isinstance(old, dict | list):
                self._forget(key)
            parent[name] = thaw(new)
            for inner, value in walk(new, key):
                self._record(inner, value, origins)
            if new is not None and key in _EXCLUDES:
                self._drop_earlier(parent, "env", [_EXCLUDES[key]])
            return
        self._record(key, new, origins)
        if isinstance(old, dict) and _changes_kind(key, old, new):
            # A critic with its own `type` survives a new policy type.
            keeps_critic = isinstance(old.get("critic"), dict) and "type" in old["critic"]
            self._drop_earlier(old, key, [n for n in old if n != "critic" or not keeps_critic])
        for child, value in new.items():
            inner = f"{key}.{child}"
            if isinstance(old, list) and select(old, str(child)) is MISSING:
                message = f"`{key}` is a list of {len(old)}, with no item `{child}`"
                fix = f"give the whole list: `{key}=[...]`"
                raise Fault(NO_SUCH_ITEM(message, inner, help=fix, origin=origins[inner]))
            self._merge(old, int(child) if isinstance(old, list) else child, inner, value, origins)

    def _overrule_tuned_groups(self, section: str, options: list[str]) -> None:
        """Makes a setting for all groups also reach a group that a tuned file has set otherwise."""
        for group, settings in children(select(self.tree, f"{section}.groups")):
            for option in options if isinstance(settings, dict) else ():
                key = f"{section}.groups.{group}.{option}"
                for layer, origin, _ in self.history.get(key, ())[-1:]:
                    if layer < self.layer and Path(origin.file or "").parent.name == TUNED:
                        settings.pop(option, None)
                        self._forget(key)

    def _record(self, key: str, value: Any, origins: dict[str, Origin]) -> None:
        if key in origins:
            setting = Setting(self.layer, origins[key], value)
            self.history[key] = (*self.history.get(key, ()), setting)

    def _copy(self, source: str, key: str) -> Any:
        """Expands `key: ${source}`. Returns a copy of the value, and copies its keys' origins."""
        for inner in [inner for inner in self.history if inner.startswith(f"{source}.")]:
            self.history[key + inner.removeprefix(source)] = self.history[inner]
        return thaw(select(self.tree, source))

    def _drop_earlier(self, mapping: dict[str, Any], key: str, names: list[str]) -> None:
        for name in names:
            settings = self.history.get(f"{key}.{name}")
            if name in mapping and not (settings and settings[-1].layer == self.layer):
                del mapping[name]
                self.dropped = self.dropped | {f"{key}.{name}": settings or ()}
                self._forget(f"{key}.{name}")

    def _forget(self, key: str) -> None:
        self.history = {k: settings for k, settings in self.history.items() if not under(k, key)}

    def _shift_items(self, holder: str, removed: int) -> None:
        self._forget(f"{holder}.{removed}")

        def renumbered(match: re.Match[str]) -> str:
            return f"{holder}.{int(match[1]) - (int(match[1]) > removed)}"

        item = re.compile(rf"^{re.escape(holder)}\.(\d+)")
        self.history = {item.sub(renumbered, k): settings for k, settings in self.history.items()}


def _changes_kind(key: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Returns whether `new` gives the section another `type` or `kind`, so old keys must go."""
    if under(key, "specs"):
        now_has_leaves = any(isinstance(value, dict) for value in new.values())
        return "kind" in new or ("kind" in old and now_has_leaves)
    is_data = under(key, "env") or re.match(ARGUMENTS, f"{key}.")
    return not is_data and "type" in new and new["type"] != old.get("type")
