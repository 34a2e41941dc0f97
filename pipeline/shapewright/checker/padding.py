"""Checks `agent_sizes`, which pads agents of different sizes so that they can share a group."""

from collections.abc import Iterator

from shapewright.checker.findings import Findings
from shapewright.component import EnvAdapter
from shapewright.diagnostics import Code, Diagnostic, Size
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.keys import group_of
from shapewright.shapes.padding import can_be_padded, padded_size, padding_mask

BAD_PADDING = Code(
    "S211",
    "the padding does not fit",
    "`agent_sizes` has one entry for each agent of the group, in the env's order. An entry is the "
    "length of a `continuous` spec's last axis, or the number of classes of a `categorical`. The "
    "spec itself declares the largest size. Only `pettingzoo` and `gymnasium` are padded.",
)


def check_padding(
    findings: Findings, declared: Specs, groups: dict[str, Axis], adapter: EnvAdapter | None
) -> dict[str, Spec]:
    """Returns the specs, with an `action_mask` for each padded action that declares none."""
    masks = {}
    for key, spec in declared.items():
        if spec.agent_sizes:
            for error in _errors(key, spec, groups[str(group_of(key))], adapter):
                findings.reject(error)
            if key == f"{group_of(key)}.action" and f"{key}_mask" not in declared:
                masks[f"{key}_mask"] = padding_mask(spec)
    return {**declared, **masks}


def _errors(key: str, spec: Spec, agents: Axis, adapter: EnvAdapter | None) -> Iterator[Diagnostic]:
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
