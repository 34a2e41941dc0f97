"""Builds an env with several values of its arguments, and fits a formula to each tensor size."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from math import prod
from random import Random

import numpy as np

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import resolved
from shapewright.probing.survey import Survey, surveyed

Point = Mapping[str, int]
Term = tuple[str, ...]
"""A product of arguments, by name. The empty product is 1."""

_TRIALS = 6
_FEWEST_CONFIRMATIONS = 3
SizeId = tuple[str, str, int]
"""Says which size is meant: a group's agent count, a key's axis, or a key's number of classes.

The three forms are `("agents", group, 0)`, `(key, "shape", axis)` and `(key, "classes", i)`.
"""


@dataclass(frozen=True)
class Formula:
    """A polynomial in an env's arguments, divided by an integer."""

    coefficients: Mapping[Term, int]
    divisor: int = 1

    @property
    def arguments(self) -> set[str]:
        return {name for term in self.coefficients for name in term}

    def at(self, point: Point) -> float:
        return sum(c * _value(term, point) for term, c in self.coefficients.items()) / self.divisor

    def text(self, names: Mapping[str, str]) -> str:
        """Returns text such as `2 * ${env.args.n} - 1`. `names` has the text for each argument."""
        parts = []
        for term, coefficient in sorted(self.coefficients.items(), key=lambda item: item[1] < 0):
            factors = [names[name] for name in term]
            if abs(coefficient) != 1 or not term:
                factors.insert(0, str(abs(coefficient)))
            parts += ["-" if coefficient < 0 else "+", " * ".join(factors)]
        total = " ".join(parts[1:])
        return total if self.divisor == 1 else f"({total}) // {self.divisor}"


def points_around(base: Point) -> tuple[list[Point], list[Point]]:
    """Returns env arguments near `base` to try: some to fit a quadratic to, some to test it."""
    origin = {name: value + 1 for name, value in base.items()}
    fitted: list[Point] = [
        {name: value + term.count(name) for name, value in origin.items()}
        for term in _terms(list(base), 2)
    ]
    rng = Random(0)
    lower = [{**base, name: value - 1} for name, value in base.items() if value > 1]
    further = [
        {n: v + rng.randint(t, 2 * t + 1) for n, v in base.items()} for t in range(2 * _TRIALS)
    ]
    fresh = {tuple(p.items()): p for p in [base, *lower, *further] if p not in fitted}
    return fitted, list(fresh.values())[: _TRIALS + len(lower)]


def fit(
    fitted: Sequence[tuple[Point, int]], held_out: Sequence[tuple[Point, int]]
) -> Formula | None:
    """Fits a polynomial of degree 2 or less to `(arguments, size)` pairs. None if none is exact."""
    if not fitted or len(held_out) < _FEWEST_CONFIRMATIONS:
        return None
    for degree, divisor in ((0, 1), (1, 1), (2, 1), (2, 2)):
        terms = _terms(list(fitted[0][0]), degree)
        rows = [[_value(term, point) for term in terms] for point, _ in fitted]
        solution = np.linalg.lstsq(np.array(rows, float), [divisor * size for _, size in fitted])[0]
        coefficients = {term: round(c) for term, c in zip(terms, solution, strict=True) if round(c)}
        formula = Formula(coefficients, divisor)
        if all(formula.at(point) == size for point, size in [*fitted, *held_out]):
            return formula
    return None


def _terms(names: Sequence[str], degree: int) -> list[Term]:
    return [term for n in range(degree + 1) for term in combinations_with_replacement(names, n)]


def _value(term: Term, point: Point) -> int:
    return prod(point[name] for name in term)


@dataclass(frozen=True)
class Varied:
    """An env's groups and specs, with a formula for each size in terms of the env's arguments."""

    survey: Survey
    """The env's groups and specs. A group that exists only for other arguments has 0 agents."""
    base: Point = field(default_factory=dict)
    formulas: Mapping[SizeId, Formula | None] = field(default_factory=dict)
    """Each size as a function of the env's arguments, or None where no formula fits."""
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
