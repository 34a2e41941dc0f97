"""Rewards after a death, and windows from turn to turn, on literal numbers."""

import pytest
import torch

from shapewright import ShapeSafeBuffer
from shapewright.backend.tensors import Tree, nest
from shapewright.shapes import AGENT, ENV, TIME, Axis, Spec
from shapewright.shapes.batches import along, one_step, with_next

TEAM_ROWS, AGENT_ROWS = [ENV, TIME], [ENV, TIME, AGENT]


def holding(alive, rewards, movers=None, **options):
    """One episode of two agents, which see the number of the step. Lists are by agent."""
    steps, seen = len(alive[0]), {"team.observation": Spec("continuous", "float32")}
    specs = with_next(
        one_step(seen, Axis(ENV, 1), {"team": Axis(AGENT, 2)}, turn_based=bool(movers))
    )
    masks = torch.tensor([[*each, 0] for each in alive]).T.bool()
    carried = {"mask": masks, "observation": torch.arange(steps + 1.0)[:, None].expand(-1, 2)}
    if movers:
        carried["acting"] = torch.tensor([*movers, -1])[:, None] == torch.arange(2)
    data = {f"team.{name}": each[:-1] for name, each in carried.items()}
    data |= {f"next.team.{name}": each[1:] for name, each in carried.items()}
    data["next.team.reward"] = torch.tensor(rewards).T[..., None].float()
    for owner, ended in (("team.", ~masks[1:]), ("", ~masks[1:].any(1))):
        flags = {"done": ended, "terminated": ended, "truncated": ended & False}
        data |= {f"next.{owner}{name}": flag[..., None] for name, flag in flags.items()}
    buffer = ShapeSafeBuffer(specs, capacity=steps, gamma=0.5, **options)
    tree = Tree(along(specs, Axis(TIME, steps)))
    buffer.extend(nest({key: each[None] for key, each in data.items()}, tree))
    return buffer


def rewards_of(buffer):
    return buffer[:]["next", "team", "reward"].reshape(-1, 2).T.tolist()


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
@pytest.mark.parametrize(("n_step", "expected"), [(1, [1, 1 + 0.25 * 8]), (3, [2.5, 3])])
def test_a_late_reward_goes_to_the_last_step_with_its_discount(layout, n_step, expected):
    alive, rewards = [[1, 1, 1, 1], [1, 1, 0, 0]], [[0, 0, 0, 0], [1, 1, 0, 8]]
    assert rewards_of(holding(alive, rewards, layout=layout, n_step=n_step))[1][:2] == expected


def test_a_late_reward_is_found_however_late_and_never_goes_to_an_earlier_life():
    alive = [[1] * 103, [1, *[0] * 99, 1, 0, 0]]
    rewards = [[0] * 103, [*[0] * 99, 2.0**99, 16, 0, 4]]
    found = rewards_of(holding(alive, rewards))[1]
    assert (found[0], found[100]) == (1, 16 + 0.25 * 4)


def test_a_team_has_its_deads_rewards_where_they_fall():
    alive, rewards = [[1, 1, 1], [1, 0, 0]], [[0, 0, 0], [1, 0, 8]]
    assert rewards_of(holding(alive, rewards, teams=["team"]))[1] == [1, 0, 8]
    assert rewards_of(holding(alive, rewards, teams=["team"], n_step=2))[1] == [1, 4, 8]


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
def test_a_move_leads_to_its_movers_next_turn(layout):
    movers, rewards = [0, 1, 1, 0, 1], [[1, 2, 4, 8, 16], [0, 1, 2, 4, 8]]
    rows = holding([[1] * 5] * 2, rewards, movers, layout=layout, longest_wait=4)[:].flatten()
    own = rows["team"].flatten()["acting"]
    after = rows["next", "team"].flatten()[own]
    assert after["observation"].tolist() == [3, 2, 4, 5, 5]
    assert after["reward"].flatten().tolist() == [7, 1, 6, 24, 8]
    assert rows["team"].flatten()[own]["steps_to_next_obs"].flatten().tolist() == [1] * 5
