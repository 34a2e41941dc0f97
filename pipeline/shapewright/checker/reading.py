"""Reads a section into its pydantic model, and turns pydantic's errors into diagnostics."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shapewright.checker.findings import Findings
from shapewright.component import Component, Options, Transform
from shapewright.component.frozen import thaw
from shapewright.component.target import Target
from shapewright.config.merging import MISSING, select
from shapewright.diagnostics import Code, listing, offer
from shapewright.diagnostics.wording import nearest

UNKNOWN_KEY = Code(
    "S108",
    "a key is not in the schema",
    "No section takes keys that it does not know, with or without `+`, so a typo can never be "
    "ignored. A size that can be derived, such as a network's input width, is never an option.",
)
WRONG_VALUE = Code(
    "S109",
    "a value has the wrong type or is out of range",
    "Counts are whole numbers, and `true` is not a number. The range of every option is in "
    "docs/options.md and in the JSON Schema.",
)
MISSING_KEY = Code("S110", "a required key is missing", "The key has no default, so set it.")
UNKNOWN_NAME = Code(
    "S111",
    "no component or kind has this name",
    "`type`, `kind` and `env.library` choose from what is built in and what installed plugins add.",
)

T = TypeVar("T", bound=Options)


def read_mapping(findings: Findings, key: str) -> dict[str, Any] | None:
    """A section's values. One that is left out is empty, and one that is no mapping is None."""
    value = findings.config.value(key) if key else findings.config.resolved.values
    if value is MISSING or value is None:
        return None if findings.is_unknown(key) else {}
    if not isinstance(value, dict):
        wrong_value(findings, key, "should be a mapping")
        return None
    return value


def read_options(
    findings: Findings,
    model: type[T],
    key: str,
    *,
    extra_keys: Iterable[str] = (),
    over: Options | None = None,
) -> T | None:
    """Reports every fault of a section. Defaults stand in, so that other rules can still run."""
    given = read_mapping(findings, key)
    if given is None:
        return None
    known = [*model.model_fields, *extra_keys]
    values = {name: value for name, value in given.items() if name in model.model_fields}
    if issubclass(model, Target) and isinstance(values.get("args"), dict):
        values["args"] = findings.config.shown(f"{key}.args")
    if isinstance(over, model) and not (issubclass(model, Target) and "target" in given):
        values = {name: getattr(over, name) for name in over.model_fields_set} | values
    values = pinned_defaults(findings, model, key) | values
    for name in given:
        if name not in known:
            unknown_key(findings, key, name, known)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        errors = error.errors(include_url=False)
    _report(findings, key, values, errors)
    faulty = {each["loc"][0] for each in errors if each["loc"]}
    try:
        return model.model_validate({k: v for k, v in values.items() if k not in faulty})
    except ValidationError:
        return None


def read_variant(
    findings: Findings,
    choices: Mapping[str, type[T]],
    key: str,
    by: str = "type",
    *,
    extra_keys: Iterable[str] = (),
    over: T | None = None,
) -> T | None:
    """Reads a section whose `type` or `kind` says which options it has.

    `over` gives the type and the options that the section leaves out, unless that names another
    type or a `target` of its own.
    """
    given = read_mapping(findings, key)
    if given is None:
        return None
    if by not in given and over:
        return read_options(findings, type(over), key, extra_keys=[by, *extra_keys], over=over)
    if by not in given:
        if typo := nearest(by, given):
            unknown_key(findings, key, typo, [by])
        missing_key(findings, key, by, f"use {listing(choices, 'or')}")
        return None
    model = choose(findings, choices, f"{key}.{by}")
    return (
        read_options(findings, model, key, extra_keys=[by, *extra_keys], over=over)
        if model
        else None
    )


def choose(findings: Findings, choices: Mapping[str, type[T]], key: str) -> type[T] | None:
    name = findings.config.value(key)
    if isinstance(name, str) and name in choices:
        return choices[name]
    shown = str(findings.config.shown(key))
    findings.reject(UNKNOWN_NAME(f"`{key}` cannot be `{shown}`", key, help=offer(shown, choices)))
    return None


def unknown_key(findings: Findings, section: str, name: str, known: Iterable[str]) -> None:
    names = list(known)
    prefix = f"{section}." if section else ""
    message = f"`{section}` has no key `{name}`" if section else f"the config has no key `{name}`"
    fix = offer(name, names)
    elsewhere = [key for key in findings.config.written.history if key.endswith(f".{name}")]
    elsewhere = [key for key in elsewhere if not key.startswith(f"{prefix}{name}")]
    if meant := nearest(name, names):
        if findings.config.value(prefix + meant) is MISSING:
            findings.mark_unknown(prefix + meant)
    elif elsewhere and not section:
        fix = f"did you mean `{elsewhere[0]}`?"
    findings.reject(UNKNOWN_KEY(message, prefix + name, help=fix))


def missing_key(findings: Findings, section: str, name: str, fix: str | None = None) -> None:
    findings.reject(MISSING_KEY(f"`{section}` needs `{name}`", f"{section}.{name}", help=fix))


def wrong_value(findings: Findings, key: str, wanted: str, fix: str | None = None) -> None:
    shown = json.dumps(findings.config.shown(key), ensure_ascii=False, default=str)
    shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
    findings.reject(WRONG_VALUE(f"`{key}` is {shown}, but {wanted}", key, help=fix))


def pinned_defaults(findings: Findings, model: type[Options], key: str) -> dict[str, Any]:
    """Returns a stored run's defaults where today's differ, and notes all of them for the Plan."""
    if issubclass(model, Component):
        key = f"{'transforms' if issubclass(model, Transform) else key.split('.')[0]}.{model.name}"
    elif name := getattr(model, "defaults_key", None):
        key = name
    elif "." in key:
        return {}  # a spec or a dim, which shows in the shapes
    today, stored = _defaults_of(model), findings.config.defaults.get(key, {})
    pinned = {
        name: thaw(stored[name])
        for name in today
        if name in stored and thaw(stored[name]) != today[name]
    }
    findings.defaults[key] = today | pinned
    return pinned


@cache
def _defaults_of(model: type[Options]) -> dict[str, Any]:
    return model.model_construct().model_dump(mode="json", warnings=False, fallback=lambda _: None)


def _report(findings: Findings, section: str, given: Any, errors: list[ErrorDetails]) -> None:
    prefix = f"{section}." if section else ""
    wanted: dict[str, list[str]] = {}
    for error in errors:
        # A location also names the branches of a union, which are no part of the key.
        path: list[str] = []
        for part in error["loc"]:
            if select(given, ".".join([*path, str(part)])) is not MISSING:
                path.append(str(part))
        if error["type"] == "missing":
            missing_key(findings, ".".join([section, *path]), str(error["loc"][-1]))
        elif error["type"] != "too_short" or not error["input"]:
            wanted.setdefault(prefix + ".".join(path), []).append(_wanted(error))
    for key, wishes in wanted.items():
        if not any(other.startswith(f"{key}.") for other in wanted):
            first, *others = dict.fromkeys(wishes)
            text = " or ".join([first, *(other.removeprefix("should be ") for other in others)])
            shown = findings.config.shown(key.rstrip("."))
            meant = isinstance(shown, str) and nearest(shown, re.findall("`(.*?)`", text))
            wrong_value(
                findings, key.rstrip("."), text, f"did you mean `{meant}`?" if meant else None
            )


def _wanted(error: ErrorDetails) -> str:
    for ending, text in [
        (r"^int_", "should be a whole number"),
        (r"^float_", "should be a number"),
        (r"^bool_", "should be `true` or `false`"),
        (r"^string_type", "should be text"),
        (r"^(tuple|list)_type", "should be a list"),
        (r"^(dict|model)_type", "should be a mapping"),
        (r"^too_short", "should not be empty"),
    ]:
        if re.search(ending, error["type"]):
            return text
    text = error["msg"].removeprefix("Value error, ").removeprefix("Input ").replace("'", "`")
    return text.replace("greater than or equal to", "at least").replace(
        "less than or equal to", "at most"
    )
