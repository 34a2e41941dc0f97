"""The rules of the robotic warehouse, compiled.

`robots` is `[env, robot]` of `ROBOT`. `shelves` is `[env, y, x]`, with each shelf's number from 1,
or 0 for none. `is_requested` is `[env, shelf number]`.
"""

import numpy as np

from shapewright_plugins.twins.base import Array, compiled

_FIELDS = ("x", "y", "direction", "shelf", "to_x", "to_y", "ahead", "chain", "moves")
ROBOT = np.dtype([(name, "i8") for name in _FIELDS])
"""A robot, with the number of any shelf that it carries. The fields from `to_x` on describe one
step: the cell that it wants, the robot in that cell or -1, the length of the longest queue that
ends with it, and whether it gets there."""
_FORWARD, _LEFT, _RIGHT, _TOGGLE_LOAD = 1, 2, 3, 4
# By direction: up, down, left, right.
_X_STEPS, _Y_STEPS = (0, 0, -1, 1), (-1, 1, 0, 0)
_TURNED_LEFT, _TURNED_RIGHT = (2, 3, 1, 0), (3, 2, 0, 1)
_OWN_FEATURES, _CELL_FEATURES = 8, 7


@compiled
def plan_moves(robots: Array, shelves: Array, actions: Array, is_tied: Array) -> None:
    """Decides who moves. `is_tied` flags the envs in which equal queues compete for one cell."""
    for env in range(len(robots)):
        for index in range(robots.shape[1]):
            _aim(robots[env], index, shelves[env], actions[env, index] == _FORWARD)
        is_tied[env] = _resolve(robots[env])


@compiled
def _aim(robots: Array, index: int, shelves: Array, goes_forward: bool) -> None:
    robot = robots[index]
    robot.to_x, robot.to_y, robot.ahead, robot.chain = robot.x, robot.y, index, 1
    x, y = robot.x + _X_STEPS[robot.direction], robot.y + _Y_STEPS[robot.direction]
    if goes_forward and 0 <= y < shelves.shape[0] and 0 <= x < shelves.shape[1]:
        ahead = _robot_at(robots, x, y)
        is_standing = shelves[y, x] != 0 and not (ahead >= 0 and robots[ahead].shelf != 0)
        if not (robot.shelf and is_standing):
            robot.to_x, robot.to_y, robot.ahead = x, y, ahead


@compiled
def _robot_at(robots: Array, x: int, y: int) -> int:
    for index in range(len(robots)):
        if robots[index].x == x and robots[index].y == y:
            return index
    return -1


@compiled
def _resolve(robots: Array) -> bool:
    """Lets rings of robots turn, and the longest queue into a free cell. Returns True on a tie."""
    count, is_tied = len(robots), False
    for index in range(count):
        ahead, length = robots[index].ahead, 1
        while ahead >= 0 and ahead != index and length <= count:
            length += 1
            robots[ahead].chain = max(robots[ahead].chain, length)
            ahead = robots[ahead].ahead
        robots[index].moves = ahead == index and length > 2  # two robots cannot swap cells
    for index in range(count):
        ahead, moves = index, True
        for _ in range(count):
            rival = _longest_rival(robots, ahead)
            moves &= robots[ahead].chain >= rival
            ahead = robots[ahead].ahead
            if ahead < 0:
                break
        if ahead < 0 and moves:
            robots[index].moves = True
            is_tied |= robots[index].chain == _longest_rival(robots, index)
    return is_tied


@compiled
def _longest_rival(robots: Array, index: int) -> int:
    """Returns the length of the longest other queue that wants the same cell as this robot."""
    robot, longest = robots[index], 0
    for other in range(len(robots)):
        if other != index and robots[other].to_x == robot.to_x and robots[other].to_y == robot.to_y:
            longest = max(longest, robots[other].chain)
    return longest


@compiled
def act(robots: Array, shelves: Array, actions: Array, is_highway: Array) -> None:
    """Applies the planned moves, the turns, and the loading and unloading of shelves."""
    for env in range(len(robots)):
        for index, robot in enumerate(robots[env]):
            action = actions[env, index]
            if robot.moves and robot.shelf:
                shelves[env, robot.y, robot.x] = 0
            elif action in (_LEFT, _RIGHT):
                turned = _TURNED_LEFT if action == _LEFT else _TURNED_RIGHT
                robot.direction = turned[robot.direction]
            elif action == _TOGGLE_LOAD and not robot.shelf:
                robot.shelf = shelves[env, robot.y, robot.x]
            elif action == _TOGGLE_LOAD and not is_highway[robot.y, robot.x]:
                robot.shelf = 0
        for robot in robots[env]:
            if robot.moves:
                robot.x, robot.y = robot.to_x, robot.to_y
                if robot.shelf:
                    shelves[env, robot.y, robot.x] = robot.shelf


@compiled
def find_deliveries(shelves: Array, is_requested: Array, goals: Array, is_found: Array) -> None:
    for env in range(len(shelves)):
        is_found[env] = False
        for goal in goals:
            is_found[env] |= is_requested[env, shelves[env, goal[1], goal[0]]]


@compiled
def observe(
    robots: Array,
    shelves: Array,
    is_requested: Array,
    is_highway: Array,
    reach: int,
    spans: tuple[int, int],
    observations: Array,
) -> None:
    """Writes each robot's own features, and those of the cells within `reach`, row by row."""
    observations[:], side = 0, 2 * reach + 1
    for env in range(len(robots)):
        for index, robot in enumerate(robots[env]):
            view = observations[env, index]
            view[0], view[1], view[2] = robot.x / spans[0], robot.y / spans[1], robot.shelf != 0
            view[3 + robot.direction], view[7] = 1, is_highway[robot.y, robot.x]
            for cell in range(side * side):
                x, y = robot.x - reach + cell % side, robot.y - reach + cell // side
                at = _OWN_FEATURES + _CELL_FEATURES * cell
                view[at + 1] = 1  # an empty cell has the first direction
                if 0 <= y < shelves.shape[1] and 0 <= x < shelves.shape[2]:
                    shelf = shelves[env, y, x]
                    view[at + 5], view[at + 6] = shelf != 0, is_requested[env, shelf]
            for other in robots[env]:
                row, column = other.y - robot.y + reach, other.x - robot.x + reach
                if 0 <= row < side and 0 <= column < side:
                    at = _OWN_FEATURES + _CELL_FEATURES * (row * side + column)
                    view[at], view[at + 1] = 1, 0
                    view[at + 1 + other.direction] = 1
