"""Reads a section into its pydantic model, and turns pydantic's errors into diagnostics."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shapewright.checker.findings import Findings
from shapewright.component import Component, Options, Target, Transform
from shapewright.component.frozen import thaw
from shapewright.config.merging import MISSING, select
from shapewright.diagnostics import Code, listing, suggest
from shapewright.diagnostics.wording import nearest

UNKNOWN_NAME = Code(
    "S111",
    "no component or kind has this name",
    "`type`, `kind` and `env.library` must name something built in or added by a plugin.",
)

T = TypeVar("T", bound=Options)
_EXPECTATIONS = {
    ("int_",): "should be a whole number",
    ("float_",): "should be a number",
    ("bool_",): "should be `true` or `false`",
    ("string_type",): "should be text",
    ("tuple_type", "list_type"): "should be a list",
    ("dict_type", "model_type"): "should be a mapping",
    ("too_short",): "should not be empty",
}


def read_options(
    findings: Findings,
    model: type[T],
    key: str,
    *,
    extra_keys: Iterable[str] = (),
    base: Options | None = None,
) -> T | None:
    """Parses the config section at `key` into `model`. Returns None if it cannot be parsed.

    An invalid option is reported and gets its default, so that other rules can run. `extra_keys`
    are allowed but not read. `base` supplies the options that the section omits.
    """
    written = findings.read_mapping(key)
    if written is None:
        return None
    known = [*model.model_fields, *extra_keys]
    values = {name: value for name, value in written.items() if name in model.model_fields}
    if issubclass(model, Target) and isinstance(values.get("args"), dict):
        values["args"] = findings.config.printable_value(f"{key}.args")
    for name, value in values.items():  # such as a mixer
        if isinstance(value, dict) and "target" in value and isinstance(value.get("args"), dict):
            values[name] = {**value, "args": findings.config.printable_value(f"{key}.{name}.args")}
    if isinstance(base, model) and not (issubclass(model, Target) and "target" in written):
        values = {name: getattr(base, name) for name in base.model_fields_set} | values
    values = pinned_defaults(findings, model, key) | values
    for name in written:
        if name not in known:
            findings.unknown_key(key, name, known)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        errors = error.errors(include_url=False)
    _report(findings, model, key, values, errors)
    invalid = {problem["loc"][0] for problem in errors if problem["loc"]}
    try:
        return model.model_validate({k: v for k, v in values.items() if k not in invalid})
    except ValidationError:
        return None


def read_or_default(findings: Findings, model: type[T], key: str, *extra_keys: str) -> T:
    """Parses a section whose options all have defaults, and returns those if it is invalid."""
    return read_options(findings, model, key, extra_keys=extra_keys) or model()


def read_variant(
    findings: Findings,
    choices: Mapping[str, type[T]],
    key: str,
    by: str = "type",
    *,
    extra_keys: Iterable[str] = (),
    base: T | None = None,
) -> T | None:
    """Parses the section at `key` into the class of `choices` that its option `by` names.

    Omitted options come from `base`, unless the section names another type or its own `target`.
    Returns None if the section cannot be parsed.
    """
    written = findings.read_mapping(key)
    if written is None:
        return None
    if by in written:
        model = choose(findings, choices, f"{key}.{by}")
    elif base:
        model = type(base)
    else:
        if typo := nearest(by, written):
            findings.unknown_key(key, typo, [by])
        findings.missing_key(key, by, f"use {listing(choices, 'or')}")
        return None
    if model is None:
        return None
    return read_options(findings, model, key, extra_keys=[by, *extra_keys], base=base)


def choose(findings: Findings, choices: Mapping[str, type[T]], key: str) -> type[T] | None:
    """Returns the choice that the value at `key` names, or reports an unknown name."""
    name = findings.config.value(key)
    if isinstance(name, str) and name in choices:
        return choices[name]
    shown = str(findings.config.printable_value(key))
    findings.reject(UNKNOWN_NAME(f"`{key}` cannot be `{shown}`", key, help=suggest(shown, choices)))
    return None


def pinned_defaults(findings: Findings, model: type[Options], key: str) -> dict[str, Any]:
    """Returns a stored run's old defaults for the section, where they differ from today's."""
    if issubclass(model, Component):
        key = f"{'transforms' if issubclass(model, Transform) else key.split('.')[0]}.{model.name}"
    elif name := getattr(model, "defaults_key", None):
        key = name
    elif "." in key:
        return {}  # the defaults of a spec or a dim are already part of the Plan's shapes
    current, stored = _defaults_of(model), findings.config.defaults.get(key, {})
    pinned = {
        name: thaw(stored[name])
        for name in current
        if name in stored and thaw(stored[name]) != current[name]
    }
    findings.defaults[key] = current | pinned
    return pinned


@cache
def _defaults_of(model: type[Options]) -> dict[str, Any]:
    return model.model_construct().model_dump(mode="json", warnings=False, fallback=lambda _: None)


def _report(
    findings: Findings, model: type[Options], section: str, values: Any, errors: list[ErrorDetails]
) -> None:
    by_key: dict[str, list[ErrorDetails]] = {}
    for error in errors:
        # pydantic's location also names the branches of a union, which are not part of the key.
        path: list[str] = []
        for part in error["loc"]:
            if select(values, ".".join([*path, str(part)])) is not MISSING:
                path.append(str(part))
        key = ".".join([section, *path] if section else path)
        if error["type"] == "missing":
            findings.missing_key(key, str(error["loc"][-1]))
        elif error["type"] != "too_short" or not error["input"]:
            by_key.setdefault(key, []).append(error)
    for key, branches in by_key.items():
        if not any(other.startswith(f"{key}.") for other in by_key):
            first, *others = dict.fromkeys(map(_expectation, branches))
            text = " or ".join([first, *(other.removeprefix("should be ") for other in others)])
            shown = findings.config.printable_value(key)
            words = [word for error in branches for word in _accepted_words(model, error)]
            meant = isinstance(shown, str) and nearest(shown, words)
            findings.wrong_value(key, text, f"did you mean `{meant}`?" if meant else None)


def _accepted_words(annotation: Any, error: ErrorDetails) -> Iterable[str]:
    if error["type"].startswith("bool_"):
        return ["true", "false"]
    if error["type"] != "literal_error":
        return list(error.get("ctx", {}).get("choices", ()))
    if get_origin(annotation) is Literal:
        return map(str, get_args(annotation))
    fields = getattr(annotation, "model_fields", {})
    inner = [fields[name].annotation for name in error["loc"] if name in fields][:1]
    return [word for part in inner or get_args(annotation) for word in _accepted_words(part, error)]


def _expectation(error: ErrorDetails) -> str:
    for error_types, text in _EXPECTATIONS.items():
        if error["type"].startswith(error_types):
            return text
    text = error["msg"].removeprefix("Value error, ").removeprefix("Input ").replace("'", "`")
    text = text.replace("greater than or equal to", "at least")
    return text.replace("less than or equal to", "at most")
