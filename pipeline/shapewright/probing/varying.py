"""Surveys an env at several values of its arguments, and fits a formula to each size."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import resolved
from shapewright.probing.formulas import Formula, Point, fit, points_around
from shapewright.probing.survey import Survey, surveyed

SizeId = tuple[str, str, int]
"""Identifies a size: `("agents", group, 0)`, `(key, "shape", axis)` or `(key, "classes", i)`."""


@dataclass(frozen=True)
class Varied:
    """A survey, with a formula for each size in terms of the env's arguments."""

    survey: Survey
    """Includes, with 0 agents, the groups that exist only for other values of the arguments."""
    base: Point = field(default_factory=dict)
    formulas: Mapping[SizeId, Formula | None] = field(default_factory=dict)
    """None where no formula fits."""
    points: int = 0


def varied(library: str, source: EnvSource, survey: Survey, names: Sequence[str]) -> Varied:
    if not names:
        return Varied(survey)
    args = resolved(source).args
    for name in names:
        if type(args.get(name)) is not int:
            fix = f"give it a whole number to start from, as in `{name}=3`"
            raise Fault(CANNOT_BUILD(f"`{name}` cannot be varied", f"env.args.{name}", help=fix))
    base = {name: args[name] for name in names}
    fitted, held_out = (_surveys(library, source, points) for points in points_around(base))
    others = [other for _, other in [*fitted, *held_out]]
    merged = Survey(
        {group: 0 for other in others for group in other.agents} | survey.agents,
        {group: glob for s in [survey, *others[::-1]] for group, glob in s.patterns.items()},
        {key: spec for s in [*others[::-1], survey] for key, spec in s.specs.items()},
        survey.batch,
    )

    def samples(place: SizeId, surveys: list[tuple[Point, Survey]]) -> list[tuple[Point, int]]:
        if place[0] == "agents":
            return [(point, other.agents.get(place[1], 0)) for point, other in surveys]
        # If the spec's kind or rank changes, the size follows no formula, and none fits -1.
        return [
            (point, _sizes(other)[place] if _form(other, place) == _form(merged, place) else -1)
            for point, other in surveys
            if place[0] in other.specs
        ]

    formulas = {p: fit(samples(p, fitted), samples(p, held_out)) for p in _sizes(merged)}
    return Varied(merged, base, formulas, len(others))


def _surveys(library: str, source: EnvSource, points: list[Point]) -> list[tuple[Point, Survey]]:
    surveys = []
    for point in points:
        changed = source.model_copy(update={"args": {**source.args, **point}})
        with suppress(Exception):  # an env may reject its arguments with any exception
            surveys.append((point, surveyed(library, changed)))
    return surveys


def _form(survey: Survey, place: SizeId) -> tuple[object, ...]:
    spec = survey.specs[place[0]]
    return spec.kind, len(spec.features), len(spec.classes)


def _sizes(survey: Survey) -> dict[SizeId, int]:
    sizes = {("agents", group, 0): count for group, count in survey.agents.items()}
    for key, spec in survey.specs.items():
        for option, values in (("shape", spec.feature_shape), ("classes", spec.classes)):
            sizes |= {(key, option, index): size for index, size in enumerate(values)}
    return sizes
