"""The physics of MPE and the rules of three of its scenarios, compiled.

`positions` and `velocities` are `[env, body, 2]`, with the agents before the landmarks.
"""

import numpy as np

from shapewright_plugins.twins.base import Array, compiled

BODY = np.dtype([("radius", "f8"), ("push", "f8"), ("top_speed", "f8"), ("is_solid", "i8")])
"""An agent or a landmark. `push` is the force of its action. Two with `is_solid` collide."""
_TIME_STEP, _DAMPING = 0.1, 0.25
_STIFFNESS, _SOFTNESS = 100.0, 1e-3
_UNDERFLOW = -746.0
"""`exp` of less than this is 0 in float64, so such a contact force need not be computed."""
_COVER_DISTANCE, _CATCH_REWARD = 0.1, 10.0


@compiled
def move(bodies: Array, positions: Array, velocities: Array, controls: Array) -> None:
    """Moves the agents a step. `controls` is `[env, agent, (noop, left, right, down, up)]`."""
    agents = controls.shape[1]
    forces = np.zeros((len(bodies), 2))
    for env in range(len(positions)):
        xy, speeds = positions[env], velocities[env]
        for agent in range(agents):
            for axis in range(2):
                net = controls[env, agent, 2 + 2 * axis] - controls[env, agent, 1 + 2 * axis]
                forces[agent, axis] = net * bodies[agent].push
        _add_contact_forces(bodies, xy, agents, forces)
        for agent in range(agents):
            if bodies[agent].push:
                _integrate(xy[agent], speeds[agent], forces[agent], bodies[agent].top_speed)


@compiled
def _add_contact_forces(bodies: Array, xy: Array, agents: int, forces: Array) -> None:
    for one in range(agents):
        for other in range(one + 1, len(bodies)):
            if bodies[one].is_solid and bodies[other].is_solid:
                distance = _distance(xy, one, other)
                depth = -(distance - (bodies[one].radius + bodies[other].radius)) / _SOFTNESS
                if depth > _UNDERFLOW:
                    overlap = np.logaddexp(0.0, depth) * _SOFTNESS
                    for axis in range(2):
                        apart = xy[one, axis] - xy[other, axis]
                        force = _STIFFNESS * apart / distance * overlap
                        forces[one, axis] += force
                        forces[other, axis] -= force


@compiled
def _integrate(position: Array, velocity: Array, force: Array, top_speed: float) -> None:
    for axis in range(2):
        position[axis] += velocity[axis] * _TIME_STEP
        velocity[axis] = velocity[axis] * (1 - _DAMPING) + force[axis] * _TIME_STEP
    speed = np.sqrt(velocity[0] * velocity[0] + velocity[1] * velocity[1])
    if speed > top_speed:
        for axis in range(2):
            velocity[axis] = velocity[axis] / speed * top_speed


@compiled
def observe(positions: Array, velocities: Array, first_prey: int, observations: Array) -> None:
    """Writes each agent's velocity, position, and offsets to the landmarks and the other agents.

    Then come the velocities of the other agents from index `first_prey` on. The rest stays zero.
    """
    agents = observations.shape[1]
    for env in range(len(positions)):
        xy = positions[env]
        for agent in range(agents):
            row, x, y = observations[env, agent], xy[agent, 0], xy[agent, 1]
            end = _put(row, 0, velocities[env, agent, 0], velocities[env, agent, 1])
            end = _put(row, end, x, y)
            for i in range(len(xy)):
                other = (agents + i) % len(xy)
                if other != agent:
                    end = _put(row, end, xy[other, 0] - x, xy[other, 1] - y)
            for prey in range(first_prey, agents):
                if prey != agent:
                    end = _put(row, end, velocities[env, prey, 0], velocities[env, prey, 1])


@compiled
def score_spread(
    bodies: Array, positions: Array, local: float, penalty: float, rewards: Array, solved: Array
) -> None:
    """Writes `simple_spread`'s rewards, and sets `solved` where every landmark is covered.

    A reward is `local` times the collision term, plus `1 - local` times the distance term.
    """
    agents = rewards.shape[1]
    for env in range(len(positions)):
        xy, shared = positions[env], 0.0
        solved[env] = True
        for landmark in range(agents, len(bodies)):
            nearest = np.inf
            for agent in range(agents):
                nearest = min(nearest, _distance(xy, agent, landmark))
            shared -= nearest
            solved[env] &= nearest < _COVER_DISTANCE
        for agent in range(agents):
            collision_term = -penalty * _collisions(bodies, xy, agent, agents)
            rewards[env, agent] = shared * (1 - local) + collision_term * local


@compiled
def score_tag(
    bodies: Array, positions: Array, first_prey: int, rewards: Array, solved: Array
) -> None:
    """Writes `simple_tag`'s rewards, and sets `solved` where all the prey are caught."""
    for env in range(len(positions)):
        xy, catches = positions[env], 0
        solved[env] = True
        for prey in range(first_prey, rewards.shape[1]):
            caught = _collisions(bodies, xy, prey, first_prey)
            rewards[env, prey] = -_CATCH_REWARD * caught - _straying(xy[prey, 0])
            rewards[env, prey] -= _straying(xy[prey, 1])
            catches += caught
            solved[env] &= caught > 0
        for adversary in range(first_prey):
            rewards[env, adversary] = _CATCH_REWARD * catches


@compiled
def _straying(coordinate: float) -> float:
    far = abs(coordinate)
    return max(0.0, (far - 0.9) * 10) if far < 1 else float(min(np.exp(2 * far - 2), 10.0))


@compiled
def listen(
    positions: Array, velocities: Array, goals: Array, observations: Array, rewards: Array
) -> None:
    """Writes `simple_speaker_listener`'s rewards, and the listener's view of the landmarks."""
    for env in range(len(positions)):
        xy, row = positions[env], observations[env, 1]
        end = _put(row, 0, velocities[env, 1, 0], velocities[env, 1, 1])
        for landmark in range(2, len(xy)):
            end = _put(row, end, xy[landmark, 0] - xy[1, 0], xy[landmark, 1] - xy[1, 1])
        rewards[env, 0] = rewards[env, 1] = -_squared_distance(xy, 1, 2 + goals[env])


@compiled
def _collisions(bodies: Array, xy: Array, body: int, stop: int) -> int:
    count = 0
    for other in range(stop):
        reach = bodies[body].radius + bodies[other].radius
        count += other != body and _distance(xy, body, other) < reach
    return count


@compiled
def _squared_distance(xy: Array, one: int, other: int) -> float:
    x, y = xy[one, 0] - xy[other, 0], xy[one, 1] - xy[other, 1]
    return float(x * x + y * y)


@compiled
def _distance(xy: Array, one: int, other: int) -> float:
    return float(np.sqrt(_squared_distance(xy, one, other)))


@compiled
def _put(row: Array, start: int, x: float, y: float) -> int:
    row[start], row[start + 1] = x, y
    return start + 2
