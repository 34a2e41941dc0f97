"""The points of a sweep, as Hydra's basic sweeper would run them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from math import prod

from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from shapewright.config import limits
from shapewright.config.loader import UNWANTED_SWEEP, Loader
from shapewright.config.overrides import origin_of, parse
from shapewright.diagnostics import Fault


def is_grid(overrides: Sequence[str]) -> bool:
    """Whether the points can be listed. An adaptive sweeper's `interval(0, 1)` cannot."""
    parsed = map(parse, overrides)
    return all(each.is_discrete_sweep() or not each.is_sweep_override() for each in parsed)


def points(loader: Loader, overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of each point, in the order of Hydra's job numbers."""
    # As in Hydra, a key's last override counts. One that sets a mapping adds to it.
    keys = [
        (each.get_key_element(), isinstance(each._value, dict) and n)
        for n, each in enumerate(map(parse, overrides), 1)
    ]
    axes = {
        text: _values(loader, text) for text in dict(zip(keys, overrides, strict=True)).values()
    }
    if prod(map(len, axes.values())) > limits.SWEEP_POINTS:
        widest = max(axes, key=lambda text: len(axes[text]))
        message = f"this sweep exceeds the limit of {limits.SWEEP_POINTS:,} points"
        raise Fault(limits.TOO_LARGE(message, help="split it", origin=origin_of(widest)))
    return [list(point) for point in product(*axes.values())]


def _values(loader: Loader, text: str) -> list[str]:
    override: Override = replace(parse(text), config_loader=loader)
    if not override.is_sweep_override():
        return [text]
    if isinstance(override._value, RangeSweep):
        # Shuffling would list the whole range before the limit could refuse it.
        override._value = replace(override._value, shuffle=False)
    try:
        values = list(islice(override.sweep_string_iterator(), limits.SWEEP_POINTS + 1))
    except (HydraException, ValueError):
        values = []
    if not values or override.is_hydra_override():
        raise Fault(
            UNWANTED_SWEEP(
                "this sweep has no points that can be listed",
                help="sweep a key of the experiment, with `a,b`, `range(1,9)` or `glob(*)`",
                origin=origin_of(text),
            )
        )
    return [f"{override.get_key_element()}={value}" for value in values]
