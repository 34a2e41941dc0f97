"""Reads `specs`: what one agent of each group sees and does, and the global state."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod

from shapewright.checker.dims import BAD_SIZE, Dims, UnknownSizeError
from shapewright.checker.findings import WRONG_VALUE, Findings
from shapewright.checker.kinds import KINDS
from shapewright.checker.reading import read_variant
from shapewright.checker.sections import EnvSection
from shapewright.component import EnvAdapter
from shapewright.diagnostics import Code, Diagnostic, Size, listing
from shapewright.shapes import Axis, Spec, Specs, is_float
from shapewright.shapes.arithmetic import LARGEST
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, without_huge_bounds
from shapewright.shapes.keys import STATE, TAKEN, group_of, is_plain_name
from shapewright.shapes.padding import can_be_padded, padded_size, padding_mask

BAD_ACTION = Code(
    "S208",
    "an action or its mask cannot work",
    "An action is a single spec. A continuous action needs a float `dtype` and `low` below `high`. "
    "An `action_mask` is `binary`, needs a discrete action, and has one element per class of each "
    "choice. A bound of magnitude 1e9 or more means no limit. A bound between 1e6 and 1e9 is "
    "ambiguous: remove it, or set `env.action_bounds: declared`.",
)
BAD_PADDING = Code(
    "S211",
    "the padding does not fit",
    "`agent_sizes` has one entry for each agent of the group, in the env's order. An entry is the "
    "length of a `continuous` spec's last axis, or the number of classes of a `categorical`. The "
    "spec itself declares the largest size. Only `pettingzoo` and `gymnasium` are padded.",
)

_PARTS = ("observation", "action_mask", "action")
_MOST_CHOICES = 2**20


def declared_specs(
    findings: Findings,
    dims: Dims,
    groups: dict[str, Axis],
    env: EnvSection | None,
    adapter: EnvAdapter | None,
) -> dict[str, Spec]:
    """Reads `specs` into one agent's specs by dotted key, without batch axes or invalid specs."""
    specs: dict[str, Spec] = {}
    for group in groups:
        section = f"specs.{group}"
        written = findings.read_mapping(section)
        if written is None:
            continue
        for name in written:
            if name not in _PARTS:
                findings.unknown_key(section, name, _PARTS)
        for part in _PARTS:
            if written.get(part) is not None:
                specs |= _read_leaves(findings, dims, f"{group}.{part}", part == "observation")
            elif part != "action_mask":
                findings.missing_key(section, part, "give it a `kind` and that kind's options")
        _check_action(findings, group, specs)
    if (findings.read_mapping("specs") or {}).get(STATE) is not None:
        specs |= _read_leaves(findings, dims, STATE, nests=True)
    if env and env.action_bounds == "auto":
        specs |= _unbounded_actions(findings, specs)
    for key, spec in list(specs.items()):
        if spec.agent_sizes:
            for error in _padding_errors(key, spec, groups[str(group_of(key))], adapter):
                findings.reject(error)
            if key == f"{group_of(key)}.action":
                specs.setdefault(f"{key}_mask", padding_mask(spec))
    return specs


def _unbounded_actions(findings: Findings, specs: Specs) -> dict[str, Spec]:
    """Returns the action specs, with bounds of magnitude 1e9 or more removed as meaning no limit.

    A bound of magnitude 1e6 to 1e9 is ambiguous, and is reported as an error.
    """
    actions = {k: without_huge_bounds(s) for k, s in specs.items() if k == f"{group_of(k)}.action"}
    for key, action in actions.items():
        if (unbounded := without_huge_bounds(action, PERHAPS_NO_LIMIT)) != action:
            side = "low" if unbounded.low != action.low else "high"
            message = f"the `{side}` bound of `{key}` is so large that it may stand for no limit"
            note = "a policy explores the whole range between an action's bounds"
            fix = "remove the bound, or set `env.action_bounds: declared` if it is a real limit"
            findings.add(BAD_ACTION(message, f"specs.{key}.{side}", notes=[note], help=fix))
    return actions


def declared_observations(findings: Findings, dims: Dims, section: str) -> dict[str, Spec]:
    """Reads the observation specs at a config key such as `transforms.0.output`, by dotted name."""
    leaves: dict[str, Spec] = {}
    for name in findings.read_mapping(section) or ():
        leaves |= _read_leaves(findings, dims, name, nests=True, root=section)
    return leaves


def _read_spec(findings: Findings, dims: Dims, section: str) -> Spec | None:
    """Returns the single spec declared at `section`, or None if it is invalid."""
    declared = read_variant(findings, KINDS, section, by="kind")
    with findings.catching(section), suppress(UnknownSizeError):
        spec = declared.spec(dims, section) if declared else None
        if spec and prod(spec.feature_shape) > (_MOST_CHOICES if spec.is_index else LARGEST):
            findings.reject(BAD_SIZE(f"{spec} is too large", f"{section}.shape", sizes=spec.sizes))
        if spec and findings.is_valid(section):
            return spec
    findings.mark_unknown(section)
    return None


def _read_leaves(
    findings: Findings, dims: Dims, key: str, nests: bool, root: str = "specs"
) -> dict[str, Spec]:
    """Reads the specs at `root.key` into a flat dict. `nests` allows a mapping of several specs."""
    section = f"{root}.{key}"
    written = findings.config.value(section)
    if isinstance(written, dict) and written and all(isinstance(v, dict) for v in written.values()):
        if not nests:
            message = f"`{key}` is a mapping of specs, which only an observation may be"
            fix = "declare one spec; several choices are a `multi_categorical`"
            findings.reject(BAD_ACTION(message, section, help=fix))
            return {}
        leaves: dict[str, Spec] = {}
        for name in written:
            if is_plain_name(name):
                leaves |= _read_leaves(findings, dims, f"{key}.{name}", nests=True, root=root)
            else:
                message = f"a leaf of an observation cannot be called `{name}`"
                fix = f"TorchRL takes no dot, no leading `_`, and none of {listing(TAKEN)}"
                findings.reject(WRONG_VALUE(message, f"{section}.{name}", help=fix))
        return leaves
    spec = _read_spec(findings, dims, section)
    if spec and spec.agent_sizes and (root != "specs" or not group_of(key)):
        reason = "only an agent's own spec, under `specs`, is padded"
        findings.wrong_value(f"{section}.agent_sizes", reason)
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
        message = f"the mask of `{group}` is {mask.kind} {mask}, for an action of {classes} classes"
        fix = f"use `action_mask: {{kind: binary, shape: [{classes}]}}`"
        findings.add(BAD_ACTION(message, mask_at, at, sizes=mask.sizes, help=fix))


def _padding_errors(
    key: str, spec: Spec, agents: Axis, adapter: EnvAdapter | None
) -> Iterator[Diagnostic]:
    at, group, sizes = f"specs.{key}.agent_sizes", group_of(key), spec.agent_sizes
    if not can_be_padded(spec):
        message = f"`{key}` is {'several indices' if spec.is_index else 'a single number'}"
        yield BAD_PADDING(f"{message}, which cannot be padded", at, help="split the group")
    elif key == f"{group}.action" and len(spec.features) > 1:
        yield BAD_PADDING(f"a padded action has one axis, not {spec}", at, help="split the group")
    elif len(sizes) != agents.size:
        message = f"`agent_sizes` has {len(sizes)} entries, but `{group}` has {agents}"
        count, fix = Size(str(agents), agents.source or ""), "give one for each agent"
        yield BAD_PADDING(message, at, f"agents.{group}", sizes=[count], help=fix)
    elif max(sizes) != (whole := padded_size(spec)):
        message = f"the greatest of `agent_sizes` is {max(sizes)}, but `{key}` has {whole}"
        yield BAD_PADDING(message, at, sizes=spec.sizes, help="declare the largest agent's size")
    if adapter and not adapter.is_plain:
        message = f"{adapter.name} envs are not padded"
        yield BAD_PADDING(message, at, "env.library", help="split the group, or pad in the env")
