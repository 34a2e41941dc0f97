"""Resolves `${...}` with OmegaConf, one value at a time, so that each fault has its own key."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import Container, OmegaConf
from omegaconf.errors import GrammarParseError, OmegaConfBaseException
from omegaconf.grammar_parser import SIMPLE_INTERPOLATION_PATTERN
from omegaconf.grammar_parser import parse as parse_interpolation

from shapewright.component.frozen import thaw
from shapewright.config import limits
from shapewright.config.keys import spelt
from shapewright.config.merging import MISSING, children, select, walk
from shapewright.diagnostics import Code, Diagnostic, Fault, offer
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
_READS_HYDRA = re.compile(r"\$\{\s*hydra\s*:")
_READS_ENV = re.compile(r"\$\{\s*oc\.env\s*:")
_HIDDEN = "\ue000"
"""Stands for `$` while OmegaConf is to leave an interpolation alone."""


@dataclass
class Resolved:
    """A config's values after its interpolations are resolved."""

    values: dict[str, Any]
    """Null where a value could not be resolved."""
    public: dict[str, Any]
    """The same in OmegaConf's syntax, with whatever reads the environment left unread."""
    problems: list[Diagnostic] = field(default_factory=list)
    broken: set[str] = field(default_factory=set)


class _Spelt(str):
    """A key that is not text, as text: OmegaConf's references pass through no other keys."""

    key: Any


def references(key: str, text: Any) -> list[str]:
    """The keys that a value names directly."""
    if not isinstance(text, str):
        return []
    found = []
    for dots, name in _REFERENCE.findall(text):
        base = key.split(".")[: -len(dots)] if dots else []
        found.append(".".join([*base, name.replace("[", ".").replace("]", "")]))
    return found


def reads_hydra(tree: dict[str, Any]) -> bool:
    """Whether any value has a `${hydra:...}`."""
    return bool(_READS_HYDRA.search(str(tree)))


def resolve(tree: dict[str, Any]) -> Resolved:
    pending = {key: value for key, value in walk(tree, "") if _is_pending(value)}
    _refuse_runaways(tree, pending)
    with suppress(LookupError):
        plain = _substituted(tree, tree)
        return Resolved(plain, _as_source(plain))
    values, failures = _resolved(tree, hide_env=False)
    secret = any(_READS_ENV.search(text) for text in pending.values())
    public = _resolved(tree, hide_env=True)[0] if secret else values
    result = Resolved(values, _as_source(public), broken=set(failures))
    for key, error in failures.items():
        causes = [k for k in failures for name in references(key, pending[key]) if under(k, name)]
        if not causes:
            result.problems.append(_explain(tree, key, pending[key], error))
    return result


def _is_pending(value: Any) -> bool:
    return isinstance(value, str) and ("${" in value or value == "???")


def _substituted(value: Any, tree: dict[str, Any]) -> Any:
    """Resolves plain `${key}` references, for which OmegaConf takes two thirds of a sweep's time.

    Raises a LookupError at anything else, so that OmegaConf has the last word.
    """
    if isinstance(value, dict | list):
        return _map(value, "", lambda item, _: _substituted(item, tree))
    if not _is_pending(value):
        return value
    if _is_pending(_PLAIN.sub("", value)) or "\\" in value:
        raise LookupError(value)

    def found(match: re.Match[str]) -> Any:
        if (target := select(tree, match[1])) is MISSING:
            raise LookupError(match[1])
        return _substituted(target, tree)

    whole = _PLAIN.fullmatch(value)
    return found(whole) if whole else _PLAIN.sub(lambda match: _as_text(found(match)), value)


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise LookupError(value)
    return str(value)


def _resolved(tree: dict[str, Any], *, hide_env: bool) -> tuple[Any, dict[str, Exception]]:
    failures: dict[str, Exception] = {}

    def prepared(value: Any, key: str) -> Any:
        if isinstance(value, dict | list):
            return _respelt(_map(value, key, prepared))
        if not _is_pending(value):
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
        if isinstance(value, dict | list):
            inner = node[name]
            pairs = zip(children(value), children(_respelt(value)), strict=True)
            items = [(n, read(item, inner, text, f"{key}.{n}")) for (n, item), (text, _) in pairs]
            return dict(items) if isinstance(value, dict) else [item for _, item in items]
        if not _is_pending(value):
            return value
        try:
            found = node[name]
            if isinstance(found, Container):
                return _restored(OmegaConf.to_container(found, resolve=True, throw_on_missing=True))
        except (OmegaConfBaseException, RecursionError) as error:
            failures.setdefault(key, error)
            return value.replace("$", _HIDDEN) if hide_env else None
        return found

    with warnings.catch_warnings(action="ignore"):
        root = OmegaConf.create(prepared(tree, ""))
        return {name: read(value, root, name, name) for name, value in tree.items()}, failures


def _respelt(value: Any) -> Any:
    """Returns a mapping with its own keys as text, unless that text is a key too."""

    def text(key: Any) -> Any:
        if spelt(key) in value:
            return key
        name = _Spelt(spelt(key))
        name.key = key
        return name

    return {text(key): item for key, item in value.items()} if isinstance(value, dict) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {k.key if isinstance(k, _Spelt) else k: _restored(v) for k, v in value.items()}
    return [_restored(item) for item in value] if isinstance(value, list) else value


def _map(value: Any, key: str, change: Any) -> Any:
    result = thaw(value) if not value else value.copy()
    for name, item in children(value):
        result[name] = change(item, f"{key}.{name}" if key else str(name))
    return result


def _job_value(match: re.Match[str]) -> str:
    """What is left unread is read in workers and after `resume`, where there is no Hydra job."""
    settings: Any = HydraConfig.get()
    return str(OmegaConf.select(settings, match[1], throw_on_resolution_failure=False))


def _as_source(value: Any, key: str = "") -> Any:
    if isinstance(value, dict | list):
        return _map(value, key, _as_source)
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value).replace(_HIDDEN, "$")
    return value


def _refuse_runaways(tree: dict[str, Any], pending: dict[str, str]) -> None:
    """Counts what interpolations would expand to, before OmegaConf does the expanding."""
    measured: dict[str, tuple[int, int]] = {}

    def measure(key: str, trail: tuple[str, ...]) -> tuple[int, int]:
        if key in trail:
            loop = " -> ".join([*trail[trail.index(key) :], key])
            raise Fault(UNRESOLVED(f"`{key}` is defined by itself: {loop}", *reversed(trail)))
        if key not in measured and len(trail) <= limits.DEPTH:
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
        if total > limits.VALUES or depth > limits.DEPTH:
            message = (
                f"`{key}` exceeds the limit of {limits.DEPTH} levels or of {limits.VALUES:,} "
                "values, with its interpolations expanded"
            )
            raise Fault(limits.TOO_LARGE(message, key))


def _explain(tree: dict[str, Any], key: str, text: str, error: Exception) -> Diagnostic:
    if text == "???":
        return UNRESOLVED(f"`{key}` is still `???`", key, help="give it a value")
    for name in references(key, text):
        if select(tree, name) is MISSING:
            known = [each for each, _ in walk(tree, "") if each and each != key]
            fix = offer(name, known) if nearest(name, known) else None
            return UNRESOLVED(f"`{key}` refers to `{name}`, which is not set", key, help=fix)
    reason = str(error).partition("\n")[0].split("resolving interpolation: ")[-1].strip('"')
    return UNRESOLVED(f"`{key}` cannot be resolved: {reason}", key)
