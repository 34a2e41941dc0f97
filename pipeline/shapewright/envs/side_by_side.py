"""Steps two vector envs with the same seeds and actions, to test whether they are equivalent."""

from collections.abc import Iterator
from math import prod

import numpy as np

from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, VectorEnv
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following
from shapewright.shapes.spec import paired_bounds

_ROUNDING = 1e-6


def side_by_side(
    first: VectorEnv, second: VectorEnv, specs: Specs, seed: int
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields the outputs of both envs at each reset and step of endless random play."""
    rng, reset_mask = np.random.default_rng(seed), np.ones(specs[following("done")].shape[0], bool)
    seeds: list[int] | None = rng.integers(2**32, size=len(reset_mask)).tolist()
    while True:
        if reset_mask.any():
            yield first.reset(reset_mask, seeds), second.reset(reset_mask, seeds)
        actions = random_actions(specs, {}, rng)
        results = first.step(actions), second.step(actions)
        yield results
        reset_mask, seeds = results[0]["done"][:, 0], None


def difference(expected: Arrays, actual: Arrays) -> str | None:
    """Describes the first value that differs by more than rounding, or returns None."""
    for key, array in expected.items():
        if not (is_close := np.isclose(actual[key], array, _ROUNDING, _ROUNDING)).all():
            index = tuple(np.argwhere(~is_close)[0].tolist())
            return f"`{key}` at {list(index)} is {actual[key][index]:g}, not {array[index]:g}"
    return None


def random_actions(specs: Specs, obs: Arrays, rng: np.random.Generator) -> Arrays:
    """Samples actions for each group. They are legal under any `action_mask` in `obs`."""
    groups = agent_axes(specs)
    return {g: _sample(specs[f"{g}.action"], obs.get(f"{g}.action_mask"), rng) for g in groups}


def _sample(action: Spec, mask: Array | None, rng: np.random.Generator) -> Array:
    if action.choices:
        lead = action.shape[: len(action.batch)]
        scores = rng.random((prod(lead), sum(action.choices)))
        if mask is not None:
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
