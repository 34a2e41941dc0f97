"""Fits a size as a polynomial in integer arguments, and validates it on held-out points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import prod
from random import Random

import numpy as np

Point = Mapping[str, int]
Term = tuple[str, ...]
"""A product of arguments, by name. The empty product is 1."""

_TRIALS = 6
_FEWEST_CONFIRMATIONS = 3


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
        """Formats the formula with each argument as `names` spells it, and negative terms last."""
        parts = []
        for term, coefficient in sorted(self.coefficients.items(), key=lambda item: item[1] < 0):
            factors = [names[name] for name in term]
            if abs(coefficient) != 1 or not term:
                factors.insert(0, str(abs(coefficient)))
            parts += ["-" if coefficient < 0 else "+", " * ".join(factors)]
        total = " ".join(parts[1:])
        return total if self.divisor == 1 else f"({total}) // {self.divisor}"


def points_around(base: Point) -> tuple[list[Point], list[Point]]:
    """Returns points that determine any quadratic, and held-out points that include `base`."""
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
    """Returns the simplest polynomial up to degree 2 that is exact at every point, or None."""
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
