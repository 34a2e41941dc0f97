"""Surveys an env at other values of its arguments, and gives each size its formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import resolved
from shapewright.probing.formulas import Formula, Point, fit, points_around
from shapewright.probing.survey import Survey, surveyed

Allocator = tuple[str, str, int]
"""Where a size is: `("agents", group, 0)`, or a key with `shape` or `classes` and an index."""


@dataclass(frozen=True)
class Varied:
    """A survey, with the formulas by which its sizes follow the env's arguments."""

    survey: Survey
    """It also has the groups that appeared only at other points, with no agents."""
    base: Point = field(default_factory=dict)
    formulas: Mapping[Allocator, Formula | None] = field(default_factory=dict)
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
    others = [each for _, each in [*fitted, *held_out]]
    whole = Survey(
        {group: 0 for each in others for group in each.agents} | survey.agents,
        {group: glob for each in [survey, *others[::-1]] for group, glob in each.patterns.items()},
        {key: spec for each in [*others[::-1], survey] for key, spec in each.specs.items()},
        survey.batch,
    )

    def sizes_at(place: Allocator, surveys: list[tuple[Point, Survey]]) -> list[tuple[Point, int]]:
        if place[0] == "agents":
            return [(point, each.agents.get(place[1], 0)) for point, each in surveys]
        having = [(point, each) for point, each in surveys if place[0] in each.specs]
        # A size that is gone, or has gained a neighbour, follows no formula: nothing fits -1.
        return [
            (p, _sizes(e).get(place, -1) if _form(e, place) == _form(whole, place) else -1)
            for p, e in having
        ]

    formulas = {
        place: fit(sizes_at(place, fitted), sizes_at(place, held_out)) for place in _sizes(whole)
    }
    return Varied(whole, base, formulas, len(others))


def _surveys(library: str, source: EnvSource, points: list[Point]) -> list[tuple[Point, Survey]]:
    found = []
    for point in points:
        try:
            found.append(
                (
                    point,
                    surveyed(library, source.model_copy(update={"args": {**source.args, **point}})),
                )
            )
        except Exception:
            continue  # an env may refuse a combination in any way it likes
    return found


def _form(survey: Survey, place: Allocator) -> tuple[object, ...]:
    spec = survey.specs[place[0]]
    return spec.kind, len(spec.features), len(spec.classes)


def _sizes(survey: Survey) -> dict[Allocator, int]:
    sizes = {("agents", group, 0): count for group, count in survey.agents.items()}
    for key, spec in survey.specs.items():
        for option, values in (("shape", spec.feature_shape), ("classes", spec.classes)):
            sizes |= {(key, option, index): size for index, size in enumerate(values)}
    return sizes
