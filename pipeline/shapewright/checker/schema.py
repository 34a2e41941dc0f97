"""A JSON Schema of an experiment file, for editors. It knows keys and types, and no shapes."""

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
from shapewright.component import Algorithm, EnvAdapter, Model, Options, Transform
from shapewright.component.target import Target
from shapewright.config import GROUPS
from shapewright.registry import components

Schema = dict[str, Any]
_BY_GROUP = {"type": "object", "description": "Other settings for some groups, by group."}


def experiment_schema() -> Schema:
    """Nothing is required, since a file is laid over presets."""
    env, settings = _options(EnvSection), {name: _options(own) for name, own in SETTINGS.items()}
    env["properties"]["library"] |= _or_unresolved({"enum": [*components(EnvAdapter), NO_ENV]})
    env["properties"]["wrappers"] |= _or_unresolved({"type": "array", "items": _options(Target)})
    learner = _options(LearnerSection)["properties"]
    critic = _ref("critic", "Another model for the critics. By default they have the policy's.")
    settings["buffer"]["properties"]["transforms"] = _ref("transforms", "They run on samples.")
    settings["eval"]["properties"]["policies"] = _ref("policies", "Other players in evaluation.")
    group = _object(
        observation=_ref("observation", "What one agent sees: a spec, or a mapping of them."),
        action=_ref("spec", "What one agent does."),
        action_mask=_ref("spec", "Which classes of the action are legal."),
    )
    root = _options(TopLevel)
    root["properties"] |= {
        "defaults": {"type": "array", "description": "Presets, as in `- override /env: kaz`."},
        "hydra": {"type": "object", "description": "Hydra's own settings."},
        "agents": _mapping(
            {"type": ["integer", "string"], "minimum": 0}, "How many agents each group has."
        ),
        "env": _or_unresolved(env),
        "dims": _mapping(
            {"anyOf": [{"type": ["integer", "string"]}, _options(Lookup)]},
            "Named sizes: whole numbers, or formulas under `+ - * // ( )`.",
        ),
        "specs": _mapping(group, "What one agent of each group sees and does, and `state`.")
        | {"properties": {"state": _ref("observation", "The global state.")}},
        "transforms": _ref("transforms", "They run on the env, in order."),
        "algorithm": _chosen(components(Algorithm), "type", groups=_BY_GROUP, **learner),
        "model": _chosen(components(Model), "type", groups=_BY_GROUP, critic=critic),
        "policies": _ref("policies", "Whoever is not listed learns."),
        **{name: _or_unresolved(schema) for name, schema in settings.items()},
    }
    for name in GROUPS:
        preset = {"type": "string", "description": "The name of a preset."}
        root["properties"][name] = {"anyOf": [root["properties"].get(name, preset), preset]}
    leaves = {"additionalProperties": _ref("observation", "A leaf.")}
    has_leaves = {"type": "object", "additionalProperties": {"type": "object"}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Shapewright experiment",
        **root,
        "definitions": {
            "unresolved": {"type": ["string", "null"], "pattern": r"\$\{"},
            "critic": _chosen(components(Model), "type"),
            "policies": _mapping(_chosen(POLICY_TYPES, "type"), "By group, or by an agent's name."),
            "spec": _chosen(KINDS, "kind"),
            "observation": {
                "if": has_leaves,
                "then": leaves,
                "else": {"$ref": "#/definitions/spec"},
            },
            "transforms": _or_unresolved(
                {"type": "array", "items": _chosen(components(Transform), "type")}
            ),
        },
    }


def documentation(model: type[Options]) -> dict[str, str]:
    """The text under each field. pydantic could read it too, but would at every start-up."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Options):
            (definition,) = ast.parse(dedent(inspect.getsource(base))).body
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return {name: found.get(name, "") for name in model.model_fields}


def _options(model: type[Options]) -> Schema:
    texts, properties = documentation(model), {}
    schema = model.model_json_schema()
    for name, given in _inlined(schema["properties"], schema.get("$defs", {})).items():
        default = {"default": given["default"]} if "default" in given else {}
        own = {key: value for key, value in given.items() if key not in ("title", "default")}
        if own.get("type") == "array":
            own["items"] = _or_unresolved(own["items"])
        properties[name] = {"description": texts[name], **default, **_or_unresolved(own)}
    return _object(**properties)


def _inlined(schema: Any, definitions: Schema) -> Any:
    """Replaces pydantic's references to nested options by those options."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    own = {key: _inlined(value, definitions) for key, value in schema.items() if key != "$ref"}
    return definitions[schema["$ref"].rpartition("/")[2]] | own if "$ref" in schema else own


def _chosen(choices: Mapping[str, type[Options]], by: str, **also: Schema) -> Schema:
    """Without its `type` or `kind`, a section changes a preset's, and may have anyone's options."""
    each = {name: _options(model) for name, model in choices.items()}
    names = [
        {"const": name, "description": " ".join((model.__doc__ or "").split())}
        for name, model in choices.items()
    ]
    anyones = {option: True for schema in each.values() for option in schema["properties"]}
    branches = [
        {
            "if": {"properties": {by: {"const": name}}, "required": [by]},
            "then": _object(**{by: True}, **schema["properties"], **also),
        }
        for name, schema in each.items()
    ]
    return _or_unresolved(
        _object(**{by: {"anyOf": names}}, **anyones, **also) | {"allOf": branches}
    )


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
