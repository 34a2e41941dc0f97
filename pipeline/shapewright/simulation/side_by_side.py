"""Steps two vector envs with the same seeds and actions, to see whether they are the same env."""

from collections.abc import Iterator

import numpy as np

from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following
from shapewright.simulation.values import Array
from shapewright.simulation.vector_env import Arrays, VectorEnv

_ROUNDING = 1e-6


def side_by_side(
    first: VectorEnv, second: VectorEnv, specs: Specs, seed: int
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields what both give at each reset and step of random play, without end.

    Actions must be `categorical`, or `continuous` between bounds.
    """
    rng, chosen = np.random.default_rng(seed), np.ones(specs[following("done")].shape[0], bool)
    seeds: list[int] | None = rng.integers(2**32, size=len(chosen)).tolist()
    while True:
        if chosen.any():
            yield first.reset(chosen, seeds), second.reset(chosen, seeds)
        actions = {group: _random(specs[f"{group}.action"], rng) for group in agent_axes(specs)}
        results = first.step(actions), second.step(actions)
        yield results
        chosen, seeds = results[0]["done"][:, 0], None


def difference(expected: Arrays, found: Arrays) -> str | None:
    """Returns the first value that differs by more than rounding, in words."""
    for key, array in expected.items():
        if not (is_close := np.isclose(found[key], array, _ROUNDING, _ROUNDING)).all():
            place = tuple(np.argwhere(~is_close)[0].tolist())
            return f"`{key}` at {list(place)} is {found[key][place]:g}, not {array[place]:g}"
    return None


def _random(action: Spec, rng: np.random.Generator) -> Array:
    if action.is_index:
        values: Array = action.start + rng.integers(action.classes[0], size=action.shape)
    else:
        values = rng.uniform(np.asarray(action.low), np.asarray(action.high), action.shape)
    return values.astype(action.dtype)
