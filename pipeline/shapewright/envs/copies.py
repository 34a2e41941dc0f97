"""Detects envs that ignore the seed of `reset`, whose copies could all play the same episodes."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from operator import eq
from typing import Any

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.rng import PerEnvRng, mix_seed, state_of
from shapewright.envs.simulator import Simulator
from shapewright.envs.values import fingerprint

_RESETS, _SECONDS = 16, 10.0
"""Enough resets that an env with only two start states is unlikely to show just one."""


def needs_single_copy(spare: Simulator, make: Callable[[], Simulator], warn: Warn) -> bool:
    """Returns whether the seed of `reset` may fail to determine an episode.

    Warns if two copies play the same episodes. `spare` is a throwaway env. No env is stepped here,
    so randomness later in an episode is suspected only if the constructor takes a seed.
    """
    if spare.has_own_generator:
        return False
    starts = list(_starts(spare, seed=0))
    if all(start == starts[0] for start in starts):
        return spare.is_seeded_when_made and next(_starts(spare, seed=1)) == starts[0]
    first, again, other_seed = (_generator_states(spare, seed) for seed in (0, 0, 1))
    if first == again != other_seed:  # the seed is used, but shows only after the first step
        return True
    with closing(make()) as other:
        if all(map(eq, starts, _starts(other, seed=1))):
            message = "the env ignores the seed of `reset`, so its copies play the same episodes"
            note = "evaluation uses a single copy, and so counts no episode twice"
            fix = "seed the env's randomness in `reset(seed=...)`, or set `collector.num_envs: 1`"
            warn(ENV_HABIT(message, "collector.num_envs", notes=[note], help=fix).as_warning())
    return True


def _generator_states(simulator: Simulator, seed: int) -> Any:
    with PerEnvRng(seed) as rng:
        rng.switch_to(0)
        simulator.reset(seed)
    return fingerprint([state_of(generator) for generator in simulator.generators()])


def _starts(simulator: Simulator, seed: int) -> Iterator[Any]:
    """Yields the first observations of several resets, which all get the same seed."""
    deadline = time.monotonic() + _SECONDS
    for generator in simulator.generators():
        mix_seed(generator, seed)
    for count in range(_RESETS):
        with PerEnvRng(seed) as rng:
            rng.switch_to(0)
            start = fingerprint(dict(simulator.reset(seed).obs))
        yield start
        if count and time.monotonic() > deadline:
            return
