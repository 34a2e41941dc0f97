"""A JSON Schema of an experiment file, for editors. It covers keys and types, not shapes."""

import ast
import inspect
from collections.abc import Mapping
from itertools import pairwise
from textwrap import dedent
from typing import Any

from shapewright.checker.dims import Lookup
from shapewright.checker.kinds import KINDS
from shapewright.checker.opponents import POLICY_TYPES
from shapewright.checker.sections import NO_ENV, SETTINGS, EnvSection, LearnerSection, TopLevel
from shapewright.checker.study import RunLabels, StudySection, TuneSection
from shapewright.component import Algorithm, EnvAdapter, Model, Options, Target, Transform
from shapewright.config import GROUPS
from shapewright.registry import components

Schema = dict[str, Any]
_SIZE: Schema = {"type": ["integer", "string"]}
_BY_GROUP = {"type": "object", "description": "Overrides for individual groups, by name."}


def experiment_schema() -> Schema:
    """Returns the schema. No key is required, since a file overrides presets."""
    env, settings = _options(EnvSection), {name: _options(SETTINGS[name]) for name in SETTINGS}
    env["properties"]["library"] |= _or_unresolved({"enum": [*components(EnvAdapter), NO_ENV]})
    env["properties"]["wrappers"] |= _or_unresolved({"type": "array", "items": _options(Target)})
    learner = _options(LearnerSection)["properties"]
    critic = _ref("critic", "The critics' model. By default it is the policy's model.")
    settings["buffer"]["properties"]["transforms"] = _ref("transforms", "Applied to samples.")
    settings["eval"]["properties"]["policies"] = _ref("policies", "Opponents in evaluation.")
    group = _object(
        observation=_ref("observation", "What one agent sees: a spec, or a mapping of specs."),
        action=_ref("spec", "What one agent does."),
        action_mask=_ref("spec", "Which classes of the action are legal."),
    )
    study = _options(StudySection)
    study["properties"]["tune"] |= _or_unresolved(_options(TuneSection))
    study["properties"] |= dict.fromkeys(RunLabels.model_fields, True)
    root, transform = _options(TopLevel), _variants(components(Transform))
    root["properties"] |= {
        "defaults": {"type": "array", "description": "Presets, as in `- override /env: kaz`."},
        "hydra": {"type": "object", "description": "Hydra's own settings."},
        "agents": _mapping(_SIZE | {"minimum": 0}, "How many agents each group has."),
        "env": _or_unresolved(env),
        "dims": _mapping(
            {"anyOf": [_SIZE, _options(Lookup)]},
            "Named sizes: whole numbers, or formulas with `+ - * // ( )`.",
        ),
        "specs": _mapping(group, "What one agent of each group sees and does, and `state`.")
        | {"properties": {"state": _ref("observation", "The global state.")}},
        "transforms": _ref("transforms", "Applied to every env step, in order."),
        "algorithm": _variants(components(Algorithm), groups=_BY_GROUP, **learner),
        "model": _variants(components(Model), groups=_BY_GROUP, critic=critic),
        "policies": _ref("policies", "Fixed policies. Agents that are not listed learn."),
        "study": study,
        **{name: _or_unresolved(schema) for name, schema in settings.items()},
    }
    for name in GROUPS:
        preset = {"type": "string", "description": "The name of a preset."}
        root["properties"][name] = {"anyOf": [root["properties"].get(name, preset), preset]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Shapewright experiment",
        **root,
        "definitions": {
            "unresolved": {"type": ["string", "null"], "pattern": r"\$\{"},
            "critic": _variants(components(Model)),
            "policies": _mapping(_variants(POLICY_TYPES), "By group, or by an agent's name."),
            "spec": _variants(KINDS, "kind"),
            "observation": {
                "if": {"type": "object", "additionalProperties": {"type": "object"}},
                "then": {"additionalProperties": _ref("observation", "A leaf.")},
                "else": {"$ref": "#/definitions/spec"},
            },
            "transforms": _or_unresolved({"type": "array", "items": transform}),
        },
    }


def documentation(model: type[Options]) -> dict[str, str]:
    """Returns the docstring under each of the model's fields, by field name."""
    docstrings: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Options):
            (definition,) = ast.parse(dedent(inspect.getsource(base))).body
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = " ".join(text.split())
    return {name: docstrings.get(name, "") for name in model.model_fields}


def _options(model: type[Options]) -> Schema:
    texts, properties = documentation(model), {}
    schema = model.model_json_schema()
    for name, field in _inlined(schema["properties"], schema.get("$defs", {})).items():
        default = {"default": field["default"]} if "default" in field else {}
        constraints = {key: field[key] for key in field if key not in ("title", "default")}
        if constraints.get("type") == "array":
            constraints["items"] = _or_unresolved(constraints["items"])
        properties[name] = {"description": texts[name], **default, **_or_unresolved(constraints)}
    return _object(**properties)


def _inlined(schema: Any, definitions: Schema) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rest = {key: _inlined(value, definitions) for key, value in schema.items() if key != "$ref"}
    return definitions[schema["$ref"].rpartition("/")[2]] | rest if "$ref" in schema else rest


def _variants(choices: Mapping[str, type[Options]], by: str = "type", **also: Schema) -> Schema:
    """Returns the schema of a section whose `by` key selects its options.

    Without that key the section overrides a preset, so the options of every choice are allowed.
    """
    schemas = {name: _options(model) for name, model in choices.items()}
    names = [
        {"const": name, "description": " ".join((model.__doc__ or "").split())}
        for name, model in choices.items()
    ]
    all_options = {option: True for schema in schemas.values() for option in schema["properties"]}
    branches = [
        {
            "if": {"properties": {by: {"const": name}}, "required": [by]},
            "then": _object(**{by: True}, **schema["properties"], **also),
        }
        for name, schema in schemas.items()
    ]
    section = _object(**{by: {"anyOf": names}}, **all_options, **also)
    return _or_unresolved(section | {"allOf": branches})


def _object(**properties: Any) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": {r"\.": True},  # `collector.num_envs: 8`
        "additionalProperties": False,
    }


def _mapping(values: Schema, description: str) -> Schema:
    return {
        "type": ["object", "null"],
        "description": description,
        "additionalProperties": _or_unresolved(values),
    }


def _or_unresolved(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"$ref": "#/definitions/unresolved"}]}


def _ref(name: str, description: str) -> Schema:
    return {"description": description, "allOf": [{"$ref": f"#/definitions/{name}"}]}
