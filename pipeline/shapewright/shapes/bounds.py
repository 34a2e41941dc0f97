"""Special action bounds: huge bounds that mean "no limit", and bounds that differ by agent."""

from dataclasses import dataclass, replace
from math import inf

from shapewright.shapes.spec import Spec, compact_bound, paired_bounds

NO_LIMIT = 1e9
"""An action bound of this magnitude or more is treated as infinite."""
PERHAPS_NO_LIMIT = 1e6
"""An action bound from this magnitude up to `NO_LIMIT` may be real, or may stand for infinity."""
_FLOAT16_MAX = 65504


def without_huge_bounds(action: Spec, threshold: float = NO_LIMIT) -> Spec:
    """Returns the spec without the bounds that stand for "no limit", such as `finfo.max`."""

    def upper(high: float, low: float) -> float:
        is_huge = high >= threshold or high == _FLOAT16_MAX
        # A range that lies far from zero as a whole, such as 2e9 to 5e9, is a real one.
        return inf if is_huge and low < high / 1000 else high

    pairs = paired_bounds(action.low, action.high)
    lows = [-upper(-low, -high) for low, high in pairs]
    highs = [upper(high, low) for low, high in pairs]
    return replace(action, low=compact_bound(lows), high=compact_bound(highs))


@dataclass(frozen=True)
class PerAgentAction(Spec):
    """The spec of a continuous action whose bounds differ by agent, as read from the live env."""

    agent_lows: tuple[tuple[float, ...], ...] = ()
    agent_highs: tuple[tuple[float, ...], ...] = ()
