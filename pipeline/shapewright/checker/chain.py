"""Computes the specs after each transform, and picks the transforms to apply to replay samples."""

from dataclasses import dataclass

from shapewright.checker.declarations import declared_observations
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_variant
from shapewright.component import Section, Transform
from shapewright.component.transform import BATCH_AXIS
from shapewright.config.merging import MISSING
from shapewright.diagnostics import Code, Fault
from shapewright.plan import Step
from shapewright.registry import components
from shapewright.shapes import Specs
from shapewright.shapes.keys import is_observation, under
from shapewright.shapes.padding import still_padded

NEEDS_EPISODES = Code(
    "S209",
    "a transform cannot run on samples",
    "The rows of a sample are unrelated steps. If a transform remembers earlier steps, ends "
    "episodes or needs the agent axis, put it in `transforms`, which run on every env step.",
)

_EVERYTHING = ""


@dataclass(frozen=True)
class CheckedTransform:
    """A transform that passed its checks: its options, its entry in the Plan, its output specs."""

    transform: Transform
    step: Step
    specs: Specs


class SpecChain:
    """Propagates specs through transforms.

    The keys that an invalid transform would have changed become unknown, and later transforms
    report no errors about those keys.
    """

    def __init__(self, findings: Findings, experiment: Experiment) -> None:
        self._findings = findings
        self._dims = experiment.dims
        self.specs: Specs = experiment.step_specs
        self._unknown: set[str] = set() if experiment.specs_are_valid else {_EVERYTHING}

    @property
    def complete(self) -> bool:
        """Whether the spec of every key is known, because no transform or declaration failed."""
        return not self._unknown

    def check(self, section: str, *, on_samples: bool = False) -> list[CheckedTransform]:
        """Checks the transforms at config key `section`, updating the specs. Returns valid ones."""
        items = self._findings.config.value(section)
        if not isinstance(items, list):
            if self._findings.is_set(section):
                self._findings.wrong_value(section, "should be a list of `{type: ...}`")
            items = []
        if self._findings.is_unknown(section):
            self._unknown.add(_EVERYTHING)
        checked = [self._apply(f"{section}.{index}", on_samples) for index in range(len(items))]
        return [transform for transform in checked if transform]

    def _section(self, key: str) -> Section:
        findings = self._findings

        def unresolved(option: str) -> object:
            value = findings.config.printable_value(f"{key}.{option}")
            return None if value is MISSING else value

        return Section(
            key,
            specs=lambda option: declared_observations(findings, self._dims, f"{key}.{option}"),
            unresolved=unresolved,
            report=lambda diagnostic: findings.add(diagnostic.within(key)),
        )

    def _apply(self, key: str, on_samples: bool) -> CheckedTransform | None:
        transform = read_variant(self._findings, components(Transform), key)
        if transform:
            transform = transform.informed(self._section(key))
        if transform is None or not self._findings.is_valid(key):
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
            # A name that matches no key may be a typo for any key, or be a new output key.
            all_exist = all(any(under(leaf, name) for leaf in before) for name in touched)
            self._unknown |= touched if all_exist and transform.in_place else {_EVERYTHING}
            return None
        self.specs = still_padded(before, self.specs)
        recipe = transform.recipe(before, self.specs)
        step = Step(
            stage=key,
            recipe=recipe,
            is_pure=transform.is_pure,
            has_statistics=transform.has_statistics,
        )
        return CheckedTransform(transform, step, self.specs)


def _overlap(first: str, second: str) -> bool:
    return _EVERYTHING in (first, second) or under(first, second) or under(second, first)
