"""Steps that are written as rows, and read back."""

import json
from pathlib import Path

import numpy as np
import pytest

from datasets import SPECS, frames_of, offline, saved, step
from experiments import checked, lines, only
from shapewright.dataset import Block
from shapewright.dataset.rows import rows_of
from shapewright_plugins.datasets.json.batches import write

MASKED = SPECS | {"action_mask": {"kind": "binary", "shape": [3]}}


def steps_of(group, alive, rewards):
    """A group's steps, from `[time, agent]` lists. Only the first action is legal."""
    alive = np.array(alive, bool)
    seen, legal = np.ones((*alive.shape, 2), np.float32), np.tile([1, 0, 0], (*alive.shape, 1))
    terminated = ~(alive & np.r_[alive[1:], alive[:1] & False])[..., None]
    now = {"observation": seen, "action_mask": legal}
    after = now | {"terminated": terminated, "truncated": terminated & False}
    after["reward"] = np.float32(rewards)[..., None]
    now |= {"mask": alive, "action": np.where(alive, 0, 2)}
    return {f"{group}.{name}": each for name, each in now.items()} | {
        f"next.{group}.{name}": each for name, each in after.items()
    }


def record(steps, *groups):
    with Path("data.json").open("wb") as file:
        write(file, [Block(list(rows_of(steps, groups, "a-0", 0)))])


@pytest.mark.parametrize("alive", [[[1, 1], [1, 0], [1, 0]], [[1, 0], [1, 0], [1, 1]]])
def test_rewards_of_absent_agents_read_back_and_change_nothing_else(alive):
    config, paid = offline(MASKED, agents={"reds": 1, "blues": 2}), [[1, 2], [3, -4], [5, 6]]
    reds = steps_of("reds", [[1], [1], [0]], [[1], [1], [0]])
    record(reds | steps_of("blues", alive, np.multiply(paid, alive)), "reds", "blues")
    assert [line["shapewright_format"] for line in lines("data.json")] == [1]
    assert "is_absent" not in Path("data.json").read_text()
    unpaid = frames_of(config)

    record(reds | steps_of("blues", alive, paid), "reds", "blues")
    assert [line["shapewright_format"] for line in lines("data.json")] == [2]
    frames = frames_of(config)
    assert frames.pop("next.blues.reward")[..., 0].tolist() == paid
    assert frames["blues.mask"].tolist() == alive
    for key, array in frames.items():
        assert np.array_equal(array, unpaid[key]), key


def test_a_group_that_has_died_is_paid_but_nobody_after_the_episode():
    steps = steps_of("reds", [[1], [0], [0]], [[0], [9], [7]])
    record(steps | steps_of("blues", [[1], [1], [0]], [[0], [1], [7]]), "reds", "blues")
    frames = frames_of(offline(MASKED, agents={"reds": 1, "blues": 1}))
    assert frames["next.reds.reward"].ravel().tolist() == [0, 9]
    assert frames["next.done"].ravel().tolist() == [False, True]


def test_in_other_data_the_recordings_columns_are_the_users_own():
    saved(step(is_absent=True, group_size="large"))
    assert frames_of(offline())["team.mask"].all()


def test_a_recording_knows_its_seats_though_an_agent_never_joined():
    record(steps_of("team", [[1, 0]], [[0, 0]]), "team")
    assert not checked(offline(agents={"team": 2})).diagnostics
    report = checked(offline(agents={"team": 3}))
    assert (report.ok, only(report).code) == (False, "S603")
    assert "only the `seat` `0` and `1` for `team`, but `agents.team` is 3" in only(report).message


def test_a_recording_that_does_not_know_them_opens_with_a_warning():
    record(steps_of("team", [[1, 1]], [[0, 0]]), "team")
    line = json.loads(Path("data.json").read_text())
    del line["policy_batches"]["team"]["group_size"]
    saved(line)
    assert not checked(offline(agents={"team": 2})).diagnostics
    warning = only(checked(offline(agents={"team": 3})))
    assert "only the `seat` `0` and `1` for `team`, but `agents.team` is 3" in warning.message
    assert frames_of(offline(agents={"team": 3}))["team.mask"].tolist() == [[True, True, False]]
