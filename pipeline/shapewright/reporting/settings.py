"""Represents a run's overrides and config as printable text by dotted key."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shapewright.config.merging import children, select
from shapewright.config.overrides import as_document, parse
from shapewright.config.resolving import references, resolve
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable

Settings = dict[str, str]

RESUMABLE = ("collector", "dataset", "eval", "checkpoint", "device", "compile", "distributed")
"""The config sections in which a report looks for values that were changed by a resume."""
SEED = "${seed}"
"""The text that replaces the seed in config values, so that runs of all seeds compare equal."""
NO_EFFECT = re.compile(
    r"(seed|logger|hydra|device|compile|distributed|checkpoint|collector\.(workers|timeout)"
    r"|code|free_variables|ignore_warnings|study|eval\.video|env\.shape_free_args"
    r"|dataset\.unpack_limit|.*\.allow_other_wrappers)(\..*)?"
)
"""Config keys, such as the logger or the device, that do not change a run's results."""
_MARKER = "<the seed>"
_RESOLVER = re.compile(r"\$\{(?=\s*[\w.]+\s*:)")
_INERT = "$<{"
"""Stands in for the `${` of a call such as `${oc.env:X}`, so that OmegaConf does not run it."""
_LOOKUP = re.compile(r"\$\{\s*((?:oc\.env|oc\.select|hydra)\s*:\s*[\w.]+)[^{}]*\}")
_RUN_FOLDER = "${hydra:runtime.output_dir}"


def plain(text: str) -> str:
    """Escapes control characters, and the bytes of a file name that are not UTF-8."""
    return printable(text).encode(errors="backslashreplace").decode()


def parse_overrides(words: Iterable[str]) -> Settings:
    """Returns overrides by key. `+a=1` equals `a=1`, and the last override of a key wins."""
    settings = {}
    for word in words:
        key, _, value = plain(word).partition("=")
        settings[key.lstrip("+~")] = "(removed)" if key.startswith("~") else value
    return settings


def flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            if not isinstance(value, str):
                value = json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
            yield plain(f"{prefix}{key}"), plain(value)


def resumed_keys(
    overrides: Settings, config: Settings, first: Settings, last: Settings
) -> set[str]:
    """Returns the config keys that were changed when a run was resumed.

    `first` and `last` are the unresolved config at the start and now. Either is empty if lost.
    """
    assigned = {k: v for key in overrides for k, v in leaves_of(key, overrides[key]).items()}
    outdated = {k for k, v in assigned.items() if "${" not in v and config.get(k, v) != v}
    edited = {key for key in first | last if first.get(key) != last.get(key)}
    edited = {key for key in edited if key.partition(".")[0] in RESUMABLE}
    edited.discard("dataset.path")  # every run makes this path absolute
    return outdated | edited if first and last else outdated


def with_resumed(overrides: Settings, config: Settings, keys: Iterable[str]) -> Settings:
    """Returns a run's overrides, plus the `config` values of `keys`, which a resume changed."""
    current = {key: config[key] for key in sorted(keys) if key in config}
    settings: Settings = {}
    for key, value in overrides.items():
        leaves = leaves_of(key, value)
        settings |= leaves if leaves.keys() & current else {key: value}
    return settings | current


def leaves_of(key: str, value: str) -> Settings:
    """Flattens `eval={a: 1}` to `{"eval.a": "1"}`. Empty for a section that no resume changes."""
    if key.partition(".")[0] not in RESUMABLE:
        return {}
    try:
        override = parse(f"{key}={value}")
        return {} if override.is_sweep_override() else dict(flat(as_document(override, {}).values))
    except Fault:
        return {}


def seed_templates(config: dict[str, Any]) -> Settings:
    """Returns the config values that depend on the seed, by key: `{"init.run": "pre/${seed}"}`.

    If `seed` comes from another key, a variable or the job number, that source counts as the seed.
    """
    sources = ["seed"]
    while len(referenced := references(sources[-1], select(config, sources[-1]))) == 1:
        if referenced[0] in sources:
            return {}
        sources += referenced
    lookups = {"oc.select:seed", *_LOOKUP.findall(str(select(config, sources[-1])))}

    def marked(value: Any, key: str) -> Any:
        if key in sources:
            return _MARKER
        if isinstance(value, dict | list):
            prefix = f"{key}." if key else ""
            items = {name: marked(item, f"{prefix}{name}") for name, item in children(value)}
            return items if isinstance(value, dict) else list(items.values())
        if not isinstance(value, str):
            return value
        value = _LOOKUP.sub(lambda match: _MARKER if match[1] in lookups else match[0], value)
        return _RESOLVER.sub(_INERT, value)

    try:
        resolved = resolve(marked(config, ""))
    except Fault:
        return {}
    # A key that is looked up by the seed, as in `${maps.${seed}}`, no longer resolves.
    templates = {key: text for key, text in flat(config) if key in resolved.broken}
    for key, text in flat(resolved.values):
        template = text.replace(_INERT, "${").replace(_MARKER, SEED)
        if _MARKER in text or _RUN_FOLDER in template:
            templates[key] = template
    return templates
