"""Resolves `${...}` with OmegaConf one value at a time, so that each error names its own key."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import Container, OmegaConf
from omegaconf.errors import GrammarParseError, OmegaConfBaseException
from omegaconf.grammar_parser import SIMPLE_INTERPOLATION_PATTERN
from omegaconf.grammar_parser import parse as parse_interpolation

from shapewright.config.document import MAX_DEPTH, MAX_VALUES, TOO_LARGE
from shapewright.config.keys import key_as_text
from shapewright.config.merging import MISSING, children, map_leaves, select, walk
from shapewright.diagnostics import Code, Diagnostic, Fault, suggest
from shapewright.diagnostics.wording import nearest
from shapewright.shapes.keys import under

UNRESOLVED = Code(
    "S106",
    "a value cannot be resolved",
    "`${key}` must name a key of the config, and must not lead back to itself. `${oc.env:NAME}` "
    "needs the variable to be set, or a default: `${oc.env:NAME,8}`. `???` must be filled in.",
)

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+?)\.?\s*(?:[},]|\$\{)")
_PLAIN = re.compile(r"\$\{([A-Za-z_][\w.]*)\}", re.ASCII)
_RESOLVER = re.compile(r"(?<!\\)(?=\$\{\s*[\w.]+\s*:)")
_JOB_VALUE = re.compile(r"(?<!\\)\$\{\s*hydra:([\w.]+)\s*\}")
READS_HYDRA = re.compile(r"\$\{\s*hydra\s*:")
_READS_ENV = re.compile(r"\$\{\s*oc\.env\s*:")
_HIDDEN = "\ue000"
"""A placeholder for `$` in the interpolations that OmegaConf must leave unresolved."""


@dataclass
class Resolved:
    values: dict[str, Any]
    """The config's values with every `${...}` resolved, and None wherever that failed."""
    public: dict[str, Any]
    """The config's values to log or save: resolved, except `${oc.env:...}`, which may be secret."""
    problems: list[Diagnostic] = field(default_factory=list)
    broken: set[str] = field(default_factory=set)


class _TextKey(str):
    """A number or bool dict key disguised as a string, because `${...}` can only follow strings."""

    key: Any


def references(key: str, text: Any) -> list[str]:
    """Returns the keys that `text`, the value at `key`, reads: `["a.b"]` for `"${a.b}"`."""
    if not isinstance(text, str):
        return []
    keys = []
    for dots, name in _REFERENCE.findall(text):
        base = key.split(".")[: -len(dots)] if dots else []
        keys.append(".".join([*base, name.replace("[", ".").replace("]", "")]))
    return keys


def resolve(tree: dict[str, Any]) -> Resolved:
    pending = {key: value for key, value in walk(tree, "") if _is_unresolved(value)}
    _refuse_runaways(tree, pending)
    with suppress(LookupError):
        plain = _resolve_plain(tree, tree)
        return Resolved(plain, map_leaves(plain, _escape))
    values, failures = _resolve_all(tree, hide_env=False)
    secret = any(_READS_ENV.search(text) for text in pending.values())
    public = _resolve_all(tree, hide_env=True)[0] if secret else values
    result = Resolved(values, map_leaves(public, _escape), broken=set(failures))
    for key, error in failures.items():
        causes = [k for k in failures for name in references(key, pending[key]) if under(k, name)]
        if not causes:
            result.problems.append(_explain(tree, key, pending[key], error))
    return result


def _is_unresolved(value: Any) -> bool:
    return isinstance(value, str) and ("${" in value or value == "???")


def _resolve_plain(value: Any, tree: dict[str, Any]) -> Any:
    """Resolves plain `${key}` references faster than OmegaConf. Raises LookupError for others."""
    if isinstance(value, dict | list):
        return map_leaves(value, lambda leaf, _: _resolve_plain(leaf, tree))
    if not _is_unresolved(value):
        return value
    if _is_unresolved(_PLAIN.sub("", value)) or "\\" in value:
        raise LookupError(value)
    whole = _PLAIN.fullmatch(value)

    def look_up(match: re.Match[str]) -> Any:
        target = _resolve_plain(select(tree, match[1]), tree)
        if target is MISSING or (not whole and isinstance(target, dict | list)):
            raise LookupError(match[1])
        return target

    return look_up(whole) if whole else _PLAIN.sub(lambda match: str(look_up(match)), value)


def _resolve_all(tree: dict[str, Any], *, hide_env: bool) -> tuple[Any, dict[str, Exception]]:
    """Returns the tree as OmegaConf resolves it, and the error at each key that failed."""
    failures: dict[str, Exception] = {}

    def prepare(value: Any, key: str) -> Any:
        if not _is_unresolved(value):
            return value
        try:
            if "${" in value and not SIMPLE_INTERPOLATION_PATTERN.match(value):
                parse_interpolation(value)
        except (GrammarParseError, RecursionError) as error:
            failures[key] = error
            return "???"
        if hide_env and _READS_ENV.search(value):
            settled = _JOB_VALUE.sub(_job_value, value) if HydraConfig.initialized() else value
            return _RESOLVER.sub("\0", settled).replace("\0$", _HIDDEN)
        return value

    def read(value: Any, node: Any, name: Any, key: str) -> Any:
        if isinstance(value, dict):
            inner = node[name]
            return {k: read(v, inner, _text_key(k, value), f"{key}.{k}") for k, v in value.items()}
        if isinstance(value, list):
            return [read(item, node[name], i, f"{key}.{i}") for i, item in enumerate(value)]
        if not _is_unresolved(value):
            return value
        try:
            result = node[name]
            if isinstance(result, Container):
                result = OmegaConf.to_container(result, resolve=True, throw_on_missing=True)
                return _map_keys(result, lambda k, _: k.key if isinstance(k, _TextKey) else k)
        except (OmegaConfBaseException, RecursionError) as error:
            failures.setdefault(key, error)
            return value.replace("$", _HIDDEN) if hide_env else None
        return result

    with warnings.catch_warnings(action="ignore"):
        root = OmegaConf.create(_map_keys(map_leaves(tree, prepare), _text_key))
        return {name: read(value, root, name, name) for name, value in tree.items()}, failures


def _text_key(key: Any, mapping: dict[Any, Any]) -> Any:
    if key_as_text(key) in mapping:
        return key
    text = _TextKey(key_as_text(key))
    text.key = key
    return text


def _map_keys(value: Any, change: Callable[[Any, Any], Any]) -> Any:
    if isinstance(value, dict):
        return {change(key, value): _map_keys(item, change) for key, item in value.items()}
    return [_map_keys(item, change) for item in value] if isinstance(value, list) else value


def _job_value(match: re.Match[str]) -> str:
    """Returns the current Hydra job's value for a matched `${hydra:KEY}`."""
    settings: Any = HydraConfig.get()  # read now, since workers and resumed runs have no Hydra job
    return str(OmegaConf.select(settings, match[1], throw_on_resolution_failure=False))


def _escape(value: Any, key: str) -> Any:
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value).replace(_HIDDEN, "$")
    return value


def _refuse_runaways(tree: dict[str, Any], pending: dict[str, str]) -> None:
    """Raises a Fault if the interpolations form a cycle or would expand beyond the limits."""
    measured: dict[str, tuple[int, int]] = {}

    def measure(key: str, trail: tuple[str, ...]) -> tuple[int, int]:
        if key in trail:
            loop = " -> ".join([*trail[trail.index(key) :], key])
            raise Fault(UNRESOLVED(f"`{key}` is defined by itself: {loop}", *reversed(trail)))
        if key not in measured and len(trail) <= MAX_DEPTH:
            value = select(tree, key)
            inner = [f"{key}.{name}" for name, _ in children(value)] + references(key, value)
            parts = [measure(name, (*trail, key)) for name in inner]
            size = 1 + len(value) // 100 if isinstance(value, str) else 1
            measured[key] = (size + sum(n for n, _ in parts), 1 + max([0, *(d for _, d in parts)]))
        return measured.get(key, (1, 1))

    total = 0
    for key in pending:
        size, depth = measure(key, ())
        total += size
        if total > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_DEPTH} levels or of {MAX_VALUES:,} values"
            message = f"`{key}` exceeds the limit of {limit}, with its interpolations expanded"
            raise Fault(TOO_LARGE(message, key))


def _explain(tree: dict[str, Any], key: str, text: str, error: Exception) -> Diagnostic:
    if text == "???":
        return UNRESOLVED(f"`{key}` is still `???`", key, help="give it a value")
    for name in references(key, text):
        if select(tree, name) is MISSING:
            known = [other for other, _ in walk(tree, "") if other and other != key]
            fix = suggest(name, known) if nearest(name, known) else None
            return UNRESOLVED(f"`{key}` refers to `{name}`, which is not set", key, help=fix)
    reason = str(error).partition("\n")[0].split("resolving interpolation: ")[-1].strip('"')
    return UNRESOLVED(f"`{key}` cannot be resolved: {reason}", key)
