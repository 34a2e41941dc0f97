"""Reads each group's algorithm, learner, model and critic.

`algorithm.groups.NAME` and `model.groups.NAME` are laid over the settings for all groups.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.reading import (
    missing_key,
    read_mapping,
    read_options,
    read_variant,
    unknown_key,
)
from shapewright.checker.sections import LearnerSection
from shapewright.component import Algorithm, Component, Model
from shapewright.component.target import Call
from shapewright.config.merging import MISSING, children
from shapewright.diagnostics import Diagnostic
from shapewright.registry import components

C = TypeVar("C", bound=Component)
_EVERYONE = ""


class Choice(NamedTuple, Generic[C]):
    """A group's algorithm or model, with the sections that set it."""

    component: C
    sections: tuple[str, ...]
    """Where it is set: for all groups, and then perhaps for this one."""

    def at(self, option: str = "type") -> list[str]:
        return [f"{section}.{option}" for section in self.sections]

    def anchored(self, diagnostic: Diagnostic) -> Diagnostic:
        """Returns a component's diagnostic with each `.option` in all of its sections."""
        each = (diagnostic.within(section).keys for section in reversed(self.sections))
        return replace(diagnostic, keys=tuple(dict.fromkeys(key for keys in each for key in keys)))


def read_choices(
    findings: Findings,
    family: type[C],
    section: str,
    groups: Collection[str],
    extra_keys: Sequence[str],
) -> dict[str, Choice[C]]:
    """Returns each group's component. `extra_keys` are allowed, but are read elsewhere."""
    choices = components(family)
    common = read_variant(findings, choices, section, extra_keys=["groups", *extra_keys])
    if common is None:
        return {}
    _warn_of_dropped_preset(findings, choices, common, section)
    # With no sound group, what does not depend on one can still be checked.
    found = {group: Choice(common, (section,)) for group in groups or [_EVERYONE]}
    counted = [name for name, _ in children(findings.config.value("agents"))]
    for group in read_mapping(findings, f"{section}.groups") or ():
        key = f"{section}.groups.{group}"
        if group not in counted:
            unknown_key(findings, f"{section}.groups", group, counted)
        elif not (own := read_variant(findings, choices, key, extra_keys=extra_keys, over=common)):
            found.pop(group, None)
        elif group in found:
            found[group] = Choice(own, (section, key))
    return found


def read_critic(findings: Findings, model: Choice[Model]) -> Choice[Model] | None:
    """Returns the model that `critic` sets, which starts from the policy's, or None."""
    critic, sections = model.component, []
    for key in model.at("critic") if "critic" not in type(critic).model_fields else ():
        if findings.config.value(key) not in (MISSING, None):
            if (read := read_variant(findings, components(Model), key, over=critic)) is None:
                return None
            critic = read
            sections.append(key)
    if critic.state_width and not model.component.state_width:
        message = f"a critic has no state of its own, so this {critic.name} has no memory"
        fix = "make the policy recurrent: a critic reads its state"
        findings.add(UNUSED(message, f"{sections[-1]}.type", help=fix))
    return Choice(critic, tuple(sections)) if sections else None


def read_learner(findings: Findings, algorithm: Choice[Algorithm]) -> Call | None:
    """Returns the user's learner. A group of another type does not inherit the one for all."""
    config, found = findings.config, None
    if LearnerSection.model_fields.keys() & type(algorithm.component).model_fields:
        return None  # a plugin's own options have those names
    for section in algorithm.sections:
        others = [name for name, _ in children(config.value(section))]
        own = read_options(findings, LearnerSection, section, extra_keys=others) or LearnerSection()
        args = config.shown(f"{section}.args") if own.args else {}
        if config.value(f"{section}.type") not in (MISSING, config.value("algorithm.type")):
            found = None
        if "learner" in own.model_fields_set:
            key = f"{section}.learner"
            found = Call(target=own.learner, args=args, key=key) if own.learner else None
        elif args and found:
            found = Call(target=found.target, args={**found.args, **args}, key=found.key)
        elif args:
            missing_key(findings, section, "learner", "`args` are for a learner of your own")
    return found


def _warn_of_dropped_preset(
    findings: Findings, choices: Mapping[str, type[C]], component: C, section: str
) -> None:
    """Warns where another `type` has undone what makes a preset, such as MAPPO's critic."""
    dropped = findings.config.written.dropped
    preset = next(iter(dropped.get(f"{section}.type", ())), None)
    if preset is None or (earlier := choices.get(str(preset.value))) is None:
        return
    for name, field in earlier.model_fields.items():
        for layer, _, value in dropped.get(f"{section}.{name}", ()):
            is_lost = (
                name not in component.model_fields_set and getattr(component, name, value) != value
            )
            if is_lost and layer == preset.layer and value != field.default:
                message = f"another `type` starts afresh, without the preset's `{name}: {value}`"
                fix = f"set `{section}.{name}` too; `algorithm.learner` would keep the preset"
                findings.add(UNUSED(message, f"{section}.type", help=fix))
