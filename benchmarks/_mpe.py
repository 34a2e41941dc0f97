"""MPE's physics as the papers had it, and scripts that come near the best returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import Any
from unittest.mock import patch

import numpy as np
from mpe2._mpe_utils.core import World

from shapewright_plugins.twins.mpe import rules

_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


@contextmanager
def old_physics() -> Iterator[None]:
    """A block in which a body moves by its new velocity, in this process's `mpe2` and its twins.

    Outside it, a body moves by its last.
    """
    integrate, move, time_step = World.integrate_state, rules.move, World().dt

    def integrate_state(world: Any, forces: Any) -> None:
        before = [agent.state.p_vel.copy() for agent in world.agents]
        integrate(world, forces)
        for agent, velocity in zip(world.agents, before, strict=True):
            agent.state.p_pos += (agent.state.p_vel - velocity) * time_step

    def move_twin(bodies: Any, positions: Any, velocities: Any, controls: Any) -> None:
        before = velocities.copy()
        move(bodies, positions, velocities, controls)
        positions += (velocities - before) * time_step

    with (
        patch.object(World, "integrate_state", integrate_state),
        patch.object(rules, "move", move_twin),
    ):
        yield


def spread(observation: Any, foresight: float) -> int:
    """Goes to its landmark in the assignment of agents to landmarks that has the shortest ways."""
    landmarks = observation[4:10].reshape(3, 2)
    agents = np.vstack([np.zeros(2), observation[10:14].reshape(2, 2)])
    ways = {
        order: np.linalg.norm(landmarks[list(order)] - agents, axis=1).sum()
        for order in permutations(range(3))
    }
    goal = landmarks[min(ways, key=ways.__getitem__)[0]]
    wanted = goal - foresight * observation[:2]
    return int(np.linalg.norm(wanted - 0.2 * _MOVES, axis=1).argmin())
