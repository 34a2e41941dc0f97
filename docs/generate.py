"""Writes the pages and the schema that come from the source. A test fails when one is stale."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import shapewright.api
from shapewright.acting.external import TrainedPolicy
from shapewright.checker.kinds import KINDS
from shapewright.checker.opponents import POLICY_TYPES
from shapewright.checker.schema import documentation, experiment_schema
from shapewright.checker.sections import (
    SETTINGS,
    EnvSection,
    LearnerSection,
    MetricEntry,
    ShapingEntry,
    TopLevel,
)
from shapewright.checker.study import StudySection, TuneSection
from shapewright.component import Algorithm, DatasetFormat, EnvAdapter, Model, Options, Transform
from shapewright.preflight.checking import Report
from shapewright.preflight.probing import Probed
from shapewright.registry import all_codes, components
from shapewright.runs.result import Result

_NOTICE = "<!-- Written by docs/generate.py from the source. -->"
_FAMILIES = {
    "S1": "Reading and composing",
    "S2": "Specs and transforms",
    "S3": "Algorithms, models and opponents",
    "S4": "Counts",
    "S5": "At run time",
    "S6": "Datasets",
    "S7": "Your own networks and losses",
    "S8": "A run that is not learning",
}
_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPES = {"string": "text", "boolean": "true or false", "object": "mapping"}


def pages() -> dict[str, str]:
    return {
        "diagnostics.md": "\n".join(_diagnostics()) + "\n",
        "options.md": "\n".join(_options()) + "\n",
        "python.md": "\n".join(_python()) + "\n",
        "experiment.schema.json": json.dumps(experiment_schema(), indent=1) + "\n",
    }


def _diagnostics() -> Iterator[str]:
    yield f"{_NOTICE}\n# Diagnostics\n\n`shapewright explain CODE` prints the same text."
    for prefix, family in _FAMILIES.items():
        yield f"\n## {family}"
        for code in all_codes().values():
            if code.id.startswith(prefix):
                warning = " (warning)" if code.severity == "warning" else ""
                yield f"\n### {code.id}: {code.title}{warning}\n\n{code.explanation}"


def _options() -> Iterator[str]:
    yield f"{_NOTICE}\n# Options\n\nEvery key, with the default that holds where no preset sets it."
    yield "[Configuration](configuration.md) says how files, presets and overrides combine."
    sections: dict[str, type[Options]] = {
        "Top level": TopLevel,
        "`env`": EnvSection,
        **{f"`{name}`": section for name, section in SETTINGS.items()},
        "`study`": StudySection,
        "`study.tune`": TuneSection,
    }
    for heading, section in sections.items():
        yield f"\n## {heading}"
        yield from _table(section)
    yield "\n## An entry of `env.metrics`"
    yield from _table(MetricEntry)
    yield "\n## An entry of `env.shaping`"
    yield from _table(ShapingEntry)
    yield from _choices("`env.library`", components(EnvAdapter))
    yield from _choices("`dataset.format`", components(DatasetFormat))
    yield from _choices("`kind` of a spec", KINDS)
    keys = f"Each also takes `keys`. {documentation(Transform)['keys']}"
    yield from _choices("`type` of a transform", components(Transform), keys)
    groups = "`groups` lays [other settings](algorithms.md#settings-for-one-group) over these."
    yield from _choices("`algorithm.type`", components(Algorithm), groups, LearnerSection)
    critic = "`critic` is [another model](algorithms.md#another-model-for-the-critic) for critics."
    yield from _choices("`model.type`", components(Model), f"{groups} {critic}")
    seats = "`policies` and `eval.policies` give [a group or an agent](opponents.md) one of these."
    yield from _choices("`type` of a fixed policy", POLICY_TYPES, seats)


def _python() -> Iterator[str]:
    yield f"{_NOTICE}\n# Python interface\n\nEach command is also a function of `shapewright`."
    yield "`arguments` are an experiment, as a path or a dict, and overrides."
    yield "A wrong config or env raises `shapewright.Fault`, whose `diagnostics` say why."
    for name in filter(str.islower, shapewright.__all__):
        yield f"\n## `{name}`"
        yield from _function(getattr(shapewright, name), f"shapewright.{name}")
    for kind in (Result, Report, Probed, TrainedPolicy):
        yield f"\n## `{kind.__name__}`\n\n{inspect.getdoc(kind)}\n"
        members = dict.fromkeys(inspect.get_annotations(kind), "") | _field_docs(kind)
        members |= {n: m.__doc__ or "" for n, m in vars(kind).items() if isinstance(m, property)}
        yield from (f"- `{name}`{text and f': {text}'}" for name, text in members.items())
        for name, method in vars(kind).items():
            if inspect.isfunction(method) and method.__doc__ and not name.startswith("_"):
                yield from _function(method, name)


def _function(function: Callable[..., Any], name: str) -> Iterator[str]:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    yield f"\n```text\n{name}{inspect.Signature(bare)}\n```\n\n{inspect.getdoc(function)}"


def _field_docs(kind: type) -> dict[str, str]:
    fields = re.findall(r'^    (\w+): .*\n    """([^"]*)"""', inspect.getsource(kind), re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in fields}


def _choices(
    heading: str,
    choices: Mapping[str, type[Options]],
    note: str = "",
    shared: type[Options] = Options,
) -> Iterator[str]:
    yield f"\n## {heading}" + (f"\n\n{note}" if note else "")
    yield from _table(shared)
    for name, model in choices.items():
        yield f"\n### `{name}`\n\n{' '.join((model.__doc__ or '').split())}"
        yield from _table(model)


def _table(model: type[Options]) -> Iterator[str]:
    schemas = model.model_json_schema()["properties"]
    texts = {name: text for name, text in documentation(model).items() if name != "keys"}
    if texts:
        yield "\n| key | takes | default | meaning |\n|---|---|---|---|"
    for name, text in texts.items():
        default = schemas[name].get("default", ...)
        shown = (
            "required" if default is ... else "" if default is None else f"`{json.dumps(default)}`"
        )
        yield f"| `{name}` | {_takes(schemas[name])} | {shown.replace(chr(34), '')} | {text} |"


def _takes(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return "mapping"
    if "anyOf" in schema:
        return " or ".join(_takes(each) for each in schema["anyOf"] if each.get("type") != "null")
    if values := schema.get("enum") or [*filter(None, [schema.get("const")])]:
        return ", ".join(f"`{value}`" for value in values)
    if schema["type"] == "array":
        return "list"
    limits = [f"{sign} {schema[k]}" for k, sign in _LIMITS.items() if abs(schema.get(k, 1e9)) < 1e9]
    return " ".join([_TYPES.get(schema["type"], schema["type"]), ", ".join(limits)]).strip()


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
