"""Reads `specs`: what one agent of each group sees and does, and the global state."""

from collections.abc import Iterable
from math import prod

from shapewright.checker.dims import BAD_SIZE, Dims, UnknownSizeError
from shapewright.checker.findings import Findings
from shapewright.checker.kinds import KINDS
from shapewright.checker.reading import (
    WRONG_VALUE,
    missing_key,
    read_mapping,
    read_variant,
    unknown_key,
    wrong_value,
)
from shapewright.diagnostics import Code, listing
from shapewright.shapes import Spec, Specs, is_float
from shapewright.shapes.arithmetic import LARGEST
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, without_huge_bounds
from shapewright.shapes.keys import STATE, TAKEN, group_of, is_plain_name

BAD_ACTION = Code(
    "S208",
    "an action or its mask cannot work",
    "An action is one spec. A continuous one has a float `dtype` and room between its bounds. An "
    "`action_mask` is `binary`, goes with an action that chooses among classes, and has one "
    "element for each class of each choice. A bound of 1e9 or more in magnitude means no limit. "
    "One between 1e6 and 1e9 may mean either, so the config has to say which.",
)

_PARTS = ("observation", "action_mask", "action")
_MOST_CHOICES = 2**20


def declared_specs(findings: Findings, groups: Iterable[str], dims: Dims) -> dict[str, Spec]:
    """The specs that are sound, by key and without batch axes."""
    specs: dict[str, Spec] = {}
    for group in groups:
        section = f"specs.{group}"
        given = read_mapping(findings, section)
        if given is None:
            continue
        for name in given:
            if name not in _PARTS:
                unknown_key(findings, section, name, _PARTS)
        for part in _PARTS:
            if given.get(part) is not None:
                specs |= _leaves(findings, dims, f"{group}.{part}", nests=part == "observation")
            elif part != "action_mask":
                missing_key(findings, section, part, "give it a `kind` and that kind's options")
        _check_action(findings, group, specs)
    if (read_mapping(findings, "specs") or {}).get(STATE) is not None:
        specs |= _leaves(findings, dims, STATE, nests=True)
    return specs


def unbounded_actions(findings: Findings, specs: Specs) -> dict[str, Spec]:
    """Returns the actions without the bounds that mean "no limit", and reports doubtful bounds."""
    actions = {k: without_huge_bounds(s) for k, s in specs.items() if k == f"{group_of(k)}.action"}
    for key, action in actions.items():
        if (unbounded := without_huge_bounds(action, PERHAPS_NO_LIMIT)) != action:
            side = "low" if unbounded.low != action.low else "high"
            findings.add(
                BAD_ACTION(
                    f"the `{side}` bound of `{key}` is so large that it may stand for no limit",
                    f"specs.{key}.{side}",
                    notes=["a policy explores the whole range between an action's bounds"],
                    help="remove the bound if it is no real limit, or set "
                    "`env.action_bounds: declared` if it is",
                )
            )
    return actions


def declared_observations(findings: Findings, dims: Dims, section: str) -> dict[str, Spec]:
    """The specs under a section other than `specs`, by their keys within it."""
    found: dict[str, Spec] = {}
    for name in read_mapping(findings, section) or ():
        found |= _leaves(findings, dims, name, nests=True, root=section)
    return found


def _read_spec(findings: Findings, dims: Dims, section: str) -> Spec | None:
    """The one spec that is written at a key. None if it is at fault."""
    declared = read_variant(findings, KINDS, section, by="kind")
    with findings.catching(section):
        try:
            spec = declared.spec(dims, section) if declared else None
        except UnknownSizeError:
            spec = None
        if spec and prod(spec.feature_shape) > (_MOST_CHOICES if spec.is_index else LARGEST):
            findings.reject(BAD_SIZE(f"{spec} is too large", f"{section}.shape", sizes=spec.sizes))
        if spec and findings.is_valid(section):
            return spec
    findings.mark_unknown(section)
    return None


def _leaves(
    findings: Findings, dims: Dims, key: str, *, nests: bool, root: str = "specs"
) -> dict[str, Spec]:
    section = f"{root}.{key}"
    given = findings.config.value(section)
    if isinstance(given, dict) and given and all(isinstance(v, dict) for v in given.values()):
        if not nests:
            message = f"`{key}` is a mapping of specs, which only an observation may be"
            fix = "declare one spec; several choices are a `multi_categorical`"
            findings.reject(BAD_ACTION(message, section, help=fix))
            return {}
        found: dict[str, Spec] = {}
        for name in given:
            if is_plain_name(name):
                found |= _leaves(findings, dims, f"{key}.{name}", nests=True, root=root)
            else:
                message = f"a leaf of an observation cannot be called `{name}`"
                fix = f"TorchRL takes no dot, no leading `_`, and none of {listing(TAKEN)}"
                findings.reject(WRONG_VALUE(message, f"{section}.{name}", help=fix))
        return found
    spec = _read_spec(findings, dims, section)
    if spec and spec.agent_sizes and (root != "specs" or not group_of(key)):
        reason = "only an agent's own spec, under `specs`, is padded"
        wrong_value(findings, f"{section}.agent_sizes", reason)
        return {}
    return {key: spec} if spec else {}


def _check_action(findings: Findings, group: str, specs: dict[str, Spec]) -> None:
    action, mask = specs.get(f"{group}.action"), specs.get(f"{group}.action_mask")
    at, mask_at = f"specs.{group}.action", f"specs.{group}.action_mask"
    if action is None:
        return
    if action.kind == "continuous" and not is_float(action.dtype):
        message = f"a continuous action cannot be {action.dtype}"
        fix = "use a float `dtype`, or `kind: categorical` for whole numbers"
        findings.reject(BAD_ACTION(message, f"{at}.dtype", help=fix))
    if mask is None:
        return
    classes = sum(action.choices)
    if not classes:
        message = f"a {action.kind} action has no classes for a mask to rule out"
        findings.add(BAD_ACTION(message, mask_at, f"{at}.kind", help="remove `action_mask`"))
    elif mask.kind != "binary" or mask.width != classes:
        findings.add(
            BAD_ACTION(
                f"the mask of `{group}` is {mask.kind} {mask}, for an action of {classes} classes",
                mask_at,
                at,
                sizes=mask.sizes,
                help=f"use `action_mask: {{kind: binary, shape: [{classes}]}}`",
            )
        )
