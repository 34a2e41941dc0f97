"""Runs the shape rules of a list of transforms, each on what the one before it gives."""

from dataclasses import dataclass
from typing import Any

from shapewright.checker.declarations import declared_observations
from shapewright.checker.dims import Dims
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_chosen, wrong_value
from shapewright.component import Transform
from shapewright.component.transform import BATCH_AXIS
from shapewright.config.merging import MISSING
from shapewright.diagnostics import Code, Diagnostic, Fault
from shapewright.plan import Step
from shapewright.registry import components
from shapewright.shapes import Specs
from shapewright.shapes.keys import is_observation, under
from shapewright.shapes.padding import still_padded

NEEDS_EPISODES = Code(
    "S209",
    "a transform cannot run on samples",
    "The rows of a sample are unrelated steps. A transform that remembers earlier steps, ends "
    "episodes or needs the agent axis belongs in `transforms`, where it sees the env itself.",
)

_EVERYTHING = ""


@dataclass(frozen=True)
class CheckedTransform:
    """One transform that passed, and the specs after it."""

    about: str
    step: Step
    specs: Specs


@dataclass(frozen=True)
class _Section:
    findings: Findings
    dims: Dims
    key: str

    def specs(self, option: str) -> Specs:
        return declared_observations(self.findings, self.dims, f"{self.key}.{option}")

    def unresolved(self, option: str) -> Any:
        value = self.findings.config.shown(f"{self.key}.{option}")
        return None if value is MISSING else value

    def report(self, diagnostic: Diagnostic) -> None:
        self.findings.add(diagnostic.within(self.key))


class TransformChain:
    """Follows specs through transforms. What a faulty one would have changed becomes unknown."""

    def __init__(self, findings: Findings, dims: Dims, specs: Specs, *, complete: bool) -> None:
        self._findings = findings
        self._dims = dims
        self.specs = specs
        self._unknown: set[str] = set() if complete else {_EVERYTHING}

    @property
    def complete(self) -> bool:
        return not self._unknown

    def follow(self, section: str, *, on_samples: bool = False) -> list[CheckedTransform]:
        items = self._findings.config.value(section)
        if items is MISSING or items is None:
            items = []
        if not isinstance(items, list):
            wrong_value(self._findings, section, "should be a list of `{type: ...}`")
            items = []
        if self._findings.is_unknown(section):
            self._unknown.add(_EVERYTHING)
        links = [self._link(f"{section}.{place}", on_samples) for place in range(len(items))]
        return [link for link in links if link]

    def _link(self, key: str, on_samples: bool) -> CheckedTransform | None:
        transform = read_chosen(self._findings, components(Transform), key)
        if transform:
            transform = transform.informed(_Section(self._findings, self._dims, key))
        if transform is None or not self._findings.is_sound(key):
            self._unknown.add(_EVERYTHING)
            return None
        if on_samples and not transform.stateless:
            message = f"{transform.name} cannot run on the buffer's samples"
            self._findings.add(NEEDS_EPISODES(message, key, help="move it to `transforms`"))
        touched = set(transform.keys or [_EVERYTHING])
        certain = not any(_overlap(name, unknown) for name in touched for unknown in self._unknown)
        before = self.specs
        try:
            self.specs = transform.rule(before) if any(map(is_observation, before)) else before
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                if certain or diagnostic.code == BATCH_AXIS.id:
                    self._findings.add(diagnostic.within(key))
            certain = False
        if not certain:
            # A name that matches nothing may be a typo for anything, or name a key that it adds.
            real = all(any(under(leaf, name) for leaf in before) for name in touched)
            self._unknown |= touched if real and transform.in_place else {_EVERYTHING}
            return None
        self.specs = still_padded(before, self.specs)
        made = transform.recipe(before, self.specs)
        step = Step(stage=key, recipe=made, is_pure=transform.is_pure)
        return CheckedTransform(transform.name, step, self.specs)


def _overlap(first: str, second: str) -> bool:
    return _EVERYTHING in (first, second) or under(first, second) or under(second, first)
