"""Reads each group's algorithm, learner, model and critic.

`algorithm.groups.NAME` and `model.groups.NAME` override the settings for all groups.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from shapewright.checker.findings import UNUSED, Findings
from shapewright.checker.reading import read_or_default, read_variant
from shapewright.checker.sections import LearnerSection
from shapewright.component import Algorithm, Call, Component, Model
from shapewright.config.merging import MISSING, children
from shapewright.diagnostics import Diagnostic
from shapewright.registry import components

C = TypeVar("C", bound=Component)
_PLACEHOLDER_GROUP = ""


class Choice(NamedTuple, Generic[C]):
    """A group's algorithm or model, with the keys of the config sections that configure it."""

    component: C
    sections: tuple[str, ...]
    """The config sections with its options, general first: `("model", "model.groups.red")`."""

    def at(self, option: str = "type") -> list[str]:
        """Returns the config keys that can set an option, such as `algorithm.groups.archers.lr`."""
        return [f"{section}.{option}" for section in self.sections]

    def anchored(self, diagnostic: Diagnostic) -> Diagnostic:
        """Expands a diagnostic's relative keys: `.lr` becomes `algorithm.lr`, for example."""
        keys = [k for section in self.sections[::-1] for k in diagnostic.within(section).keys]
        return replace(diagnostic, keys=tuple(dict.fromkeys(keys)))


def read_choices(
    findings: Findings, family: type[C], section: str, groups: Collection[str], *extra_keys: str
) -> dict[str, Choice[C]]:
    """Reads each group's algorithm or model from `section`, which may also hold `extra_keys`."""
    types = components(family)
    common = read_variant(findings, types, section, extra_keys=["groups", *extra_keys])
    if common is None:
        return {}
    _warn_of_dropped_preset(findings, family, common, section)
    # If no group is valid, a placeholder lets the rules that need no group still run.
    by_group = {group: Choice(common, (section,)) for group in groups or [_PLACEHOLDER_GROUP]}
    group_names = [name for name, _ in children(findings.config.value("agents"))]
    for group in findings.read_mapping(f"{section}.groups") or ():
        key = f"{section}.groups.{group}"
        if group not in group_names:
            findings.unknown_key(f"{section}.groups", group, group_names)
        elif not (choice := read_variant(findings, types, key, extra_keys=extra_keys, base=common)):
            by_group.pop(group, None)
        elif group in by_group:
            by_group[group] = Choice(choice, (section, key))
    return by_group


def read_critic(findings: Findings, model: Choice[Model]) -> Choice[Model] | None:
    """Reads a group's `model.critic`, or None if unset. Its options default to the policy's."""
    critic, sections = model.component, []
    if "critic" in type(critic).model_fields:
        return None  # the plugin has an option of that name
    for key in model.at("critic"):
        if findings.is_set(key):
            if (read := read_variant(findings, components(Model), key, base=critic)) is None:
                return None
            critic = read
            sections.append(key)
    if critic.state_width and not model.component.state_width:
        message = f"a critic has no state of its own, so this {critic.name} has no memory"
        fix = "make the policy recurrent: a critic reads its state"
        findings.add(UNUSED(message, f"{sections[-1]}.type", help=fix))
    return Choice(critic, tuple(sections)) if sections else None


def read_learner(findings: Findings, algorithm: Choice[Algorithm]) -> Call | None:
    """Reads a group's `algorithm.learner`, the user's own learner class, or None if it has none."""
    config, call = findings.config, None
    if LearnerSection.model_fields.keys() & type(algorithm.component).model_fields:
        return None  # the plugin has its own option called `learner` or `args`
    for section in algorithm.sections:
        others = [name for name, _ in children(config.value(section))]
        options = read_or_default(findings, LearnerSection, section, *others)
        args = config.printable_value(f"{section}.args") if options.args else {}
        if config.value(f"{section}.type") not in (MISSING, config.value("algorithm.type")):
            call = None
        if "learner" in options.model_fields_set:
            key = f"{section}.learner"
            call = Call(target=options.learner, args=args, key=key) if options.learner else None
        elif args and call:
            call = Call(target=call.target, args={**call.args, **args}, key=call.key)
        elif args:
            findings.missing_key(section, "learner", "`args` are for a learner of your own")
    return call


def _warn_of_dropped_preset(findings: Findings, family: type[C], current: C, section: str) -> None:
    """Warns if overriding `type` dropped a preset's option, such as MAPPO's central critic."""
    dropped = findings.config.written.dropped
    preset = next(iter(dropped.get(f"{section}.type", ())), None)
    if preset is None or (earlier := components(family).get(str(preset.value))) is None:
        return
    for name, field in earlier.model_fields.items():
        for layer, _, value in dropped.get(f"{section}.{name}", ()):
            differs = getattr(current, name, value) != value
            is_lost = differs and name not in current.model_fields_set
            if is_lost and layer == preset.layer and value != field.default:
                message = f"another `type` starts afresh, without the preset's `{name}: {value}`"
                fix = f"set `{section}.{name}` too; `algorithm.learner` would keep the preset"
                findings.add(UNUSED(message, f"{section}.type", help=fix))
