"""Steps two vector envs with the same seeds and actions, to see whether they are the same env."""

from collections.abc import Iterator
from math import prod

import numpy as np

from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, VectorEnv
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following
from shapewright.shapes.spec import paired_bounds

_ROUNDING = 1e-6


def side_by_side(
    first: VectorEnv, second: VectorEnv, specs: Specs, seed: int
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields what both give at each reset and step of random play, without end."""
    rng, chosen = np.random.default_rng(seed), np.ones(specs[following("done")].shape[0], bool)
    seeds: list[int] | None = rng.integers(2**32, size=len(chosen)).tolist()
    while True:
        if chosen.any():
            yield first.reset(chosen, seeds), second.reset(chosen, seeds)
        actions = {group: random_actions(group, specs, {}, rng) for group in agent_axes(specs)}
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


def random_actions(group: str, specs: Specs, shown: Arrays, rng: np.random.Generator) -> Array:
    """Returns a group's random actions, legal under any `action_mask` that was last `shown`."""
    action = specs[f"{group}.action"]
    if action.choices:
        lead = action.shape[: len(action.batch)]
        scores = rng.random((prod(lead), sum(action.choices)))
        if (mask := shown.get(f"{group}.action_mask")) is not None:
            scores += mask.reshape(scores.shape)
        parts = np.split(scores, np.cumsum(action.choices)[:-1], 1)
        if action.is_index:
            values = action.start + np.stack([part.argmax(1) for part in parts], 1)
        else:
            values = np.hstack([part == part.max(1, keepdims=True) for part in parts])
    elif action.kind == "binary":
        values = rng.integers(2, size=action.shape)
    else:
        low, high = np.transpose(paired_bounds(action.low, action.high))
        is_bounded, near = np.isfinite(low) & np.isfinite(high), np.clip(0, low + 1, high - 1)
        low, high = np.where(is_bounded, low, near - 1), np.where(is_bounded, high, near + 1)
        values = rng.uniform(low, high, action.shape)
    return np.asarray(values, action.dtype).reshape(action.shape)
