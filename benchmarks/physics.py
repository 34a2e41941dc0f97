"""Prints what random and scripted play earn in `simple_spread`, under today's physics and the old.

The published figures were measured under the old.
"""

import random
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from statistics import fmean
from typing import Any

import pettingzoo
from _mpe import old_physics, spread

_EPISODES = 1000
_SELF_COLLISIONS = 25
"""What an agent of the papers' envs lost in an episode by colliding with itself."""


def _mean_return(env: Any, act: Callable[[Any], int]) -> float:
    total = 0.0
    for seed in range(_EPISODES):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            observations, rewards, *_ = env.step({a: act(observations[a]) for a in env.agents})
            total += fmean(rewards.values())
    return total / _EPISODES


if __name__ == "__main__":
    for name, physics, foresight in (("today's", nullcontext, 0.4), ("the old", old_physics, 0.3)):
        env = pettingzoo.make("parallel", "mpe/simple_spread-v4")
        random.seed(0)
        with physics():
            at_random = _mean_return(env, lambda _: random.randrange(5))
            scripted = _mean_return(env, partial(spread, foresight=foresight))
        print(
            f"{name} physics: scripted {scripted:.2f}, random {at_random:.2f}, which is "
            f"{3 * (at_random - _SELF_COLLISIONS / 2):.0f} in HARL's units and "
            f"{3 * (2 * at_random - _SELF_COLLISIONS):.0f} in EPyMARL's"
        )
