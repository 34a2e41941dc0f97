"""Data meets specs: what is converted, what is refused, and how agents' rows make teams."""

import json

import pytest

from datasets import batch, frames_of, offline, saved
from experiments import box, checked, discrete, only, written

NVEC = {"kind": "multi_categorical", "nvec": [2, 3]}
DICT = {"b": box(2), "a": discrete(3)}
MASKED = {
    "observation": box(2),
    "action": discrete(3),
    "action_mask": {"kind": "binary", "shape": [3]},
}


def observing(spec, value):
    saved(batch(1, obs=[value], new_obs=[value]))
    return offline({"observation": spec, "action": discrete(3)})


@pytest.mark.parametrize(
    ("spec", "value", "expected"),
    [
        (discrete(3), [0, 0, 1], 2),
        (discrete(3), [2], 2),
        (discrete(3), 2.0, 2),
        (discrete(3, start=-1), [1, 0, 0], -1),
        (discrete(1), [1], 0),
        (discrete(1), [0], 0),
        (discrete(2, shape=[2]), [[0, 1], [1, 0]], [1, 0]),
        (discrete(2, shape=[2]), [0, 1, 1, 0], [1, 0]),
        (NVEC, [0, 1, 0, 0, 1], [1, 2]),
        ({"kind": "one_hot", "shape": [3]}, 1, [0, 1, 0]),
        ({"kind": "multi_one_hot", "nvec": [2, 3]}, [1, 0], [0, 1, 1, 0, 0]),
        (box(2, 3), [1, 2, 3, 4, 5, 6], [[1, 2, 3], [4, 5, 6]]),
        (box(1), 4, [4]),
        (box(2, dtype="uint8"), [255.0, 0], [255, 0]),
    ],
    ids=range(14),
)
def test_an_observation_is_converted(spec, value, expected):
    assert frames_of(observing(spec, value))["team.observation"][0, 0].tolist() == expected


@pytest.mark.parametrize("value", [{"a": 2, "b": [4, 5], "unused": 0}, [0, 0, 1, 4, 5]])
def test_a_dict_comes_as_it_is_or_flattened_in_the_order_of_its_keys(value):
    found = frames_of(observing(DICT, value))
    assert found["team.observation.a"].tolist() == [[2]]
    assert found["next.team.observation.b"].tolist() == [[[4, 5]]]


def test_a_dict_may_be_a_mapping_of_columns():
    columns = {"a": [0, 2], "b": [[1, 2], [3, 4]]}
    saved(batch(2, obs=columns, new_obs=columns))
    found = frames_of(offline({"observation": DICT, "action": discrete(3)}))
    assert found["team.observation.a"].tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("spec", "value", "found"),
    [
        (
            box(2),
            [1, 2, 3],
            "holds the shape [3], but `team.observation` is declared as {kind: continuous",
        ),
        (box(2, 3), [[1, 2], [3, 4], [5, 6]], "holds the shape [3, 2]"),
        (box(2), [1, float("nan")], "holds the value nan"),
        (box(2), [1, 1e300], "holds the value 1e+300"),
        (box(2), [1, None], "holds [1, None], not numbers"),
        (box(2), ["1", "2"], "not numbers"),
        (box(2, high=1), [0, 2], "holds the value 2.0"),
        (box(2, dtype="uint8"), [0, 0.5], "holds the value 0.5"),
        (box(2, dtype="uint8"), [0, 256], "holds the value 256"),
        (discrete(3), 3, "holds the index 3"),
        (discrete(3), -1, "holds the index -1"),
        (discrete(3), 0.5, "holds the index 0.5"),
        (discrete(3), [1, 1, 0], "holds a one-hot with 2 ones"),
        (discrete(3), [0, 0, 0], "holds a one-hot with 0 ones"),
        (discrete(3), [0.5, 0.5, 0], "holds the value 0.5 in a one-hot"),
        (NVEC, [2, 2], "holds the index 2"),
        (
            DICT,
            [0, 1, 4, 5],
            "holds the shape [4], but the specs declare `a` and `b`, which flatten to [5]",
        ),
        (DICT, {"a": 1}, "has no `b`"),
    ],
    ids=range(18),
)
def test_anything_else_names_the_place_what_was_found_and_what_is_declared(spec, value, found):
    diagnostic = only(checked(observing(spec, value)))
    assert diagnostic.code == "S602"
    assert diagnostic.message.startswith("`data.json`, line 1: `obs`")
    assert found in diagnostic.message


def test_the_row_at_fault_is_found_among_many():
    saved(batch(50), batch(50, actions=[0] * 41 + [3] + [9] * 8))
    assert "line 2, row 42: `actions` holds the index 3" in only(checked(offline())).message


def test_explain_shows_the_conversion_as_a_stage(cli):
    written(observing(discrete(3), [0.0, 0.0, 1.0]))
    stages = json.loads(cli("explain", "exp.yaml", "--format", "json")[1])["stages"]
    assert [stage["name"] for stage in stages] == [
        "dataset",
        "env",
        "policy",
        "buffer",
        "sample",
        "loss",
    ]
    found = stages[0]["keys"]["team.observation"]
    assert (found["shape"], found["kind"]) == ([1, 3], "one_hot")
    assert "was [dim0=3] float64 one_hot of 3" in cli("explain", "exp.yaml")[1]


def test_the_units_of_continuous_actions_are_declared():
    saved(batch(actions=[-1, 0.5, 1]))
    specs = {"observation": box(2), "action": box(1, low=-2, high=6)}
    report = checked(offline(specs))
    assert (report.ok, only(report).key) == (False, "dataset.actions")
    assert frames_of(offline(specs, actions="env"))["team.action"].ravel().tolist() == [-1, 0.5, 1]
    assert frames_of(offline(specs, actions="normalised"))["team.action"].ravel().tolist() == [
        -2,
        4,
        6,
    ]

    saved(batch(actions=[0, 0, 1.5]))
    message = only(checked(offline(specs, actions="normalised"))).message
    assert "row 3: `actions` holds the value 1.5, but `team.action` is normalised" in message
    clipped = frames_of(offline(specs, actions="normalised", clip_actions=True))
    assert clipped["team.action"].ravel().tolist() == [2, 2, 6]


@pytest.mark.parametrize(
    ("bounds", "actions", "clips", "is_clear"),
    [
        ((-2, 2), [0, 0.5, 1.5], False, True),
        ((-1, 1), [0, 0.5, 3], True, True),
        ((0, 1), [0, 0.5, 1], False, True),
        ((0, 1), [-1, 0.5, 1], True, False),
        ((0, 9), [0, 0.5, 1], False, False),
    ],
)
def test_units_are_asked_for_only_if_the_actions_fit_both(bounds, actions, clips, is_clear):
    saved(batch(actions=actions))
    specs = {"observation": box(2), "action": box(1, low=bounds[0], high=bounds[1])}
    found = checked(offline(specs, clip_actions=clips)).diagnostics
    assert [each.key for each in found] == ([] if is_clear else ["dataset.actions"])


@pytest.mark.parametrize(
    "seen", [{"action_mask": [1, 1, 0], "observations": [4, 5]}, [1, 1, 0, 4, 5]]
)
def test_a_mask_may_lie_in_the_observation_and_must_allow_the_action(seen):
    saved(batch(2, obs=[seen] * 2, new_obs=[seen] * 2))
    found = frames_of(offline(MASKED))
    assert found["team.action_mask"][0].tolist() == [[1, 1, 0]]
    assert found["team.observation"][0].tolist() == [[4, 5]]
    saved(batch(3, obs=[seen] * 3, new_obs=[seen] * 3))
    assert (
        "row 3: `actions` holds an action that its `action_mask` rules out"
        in only(checked(offline(MASKED))).message
    )


def test_a_truncated_step_is_not_terminated():
    saved(batch(2, dones=None, terminateds=[False, False], truncateds=[False, True]))
    found = frames_of(offline())
    assert not found["next.team.terminated"].any()
    assert found["next.truncated"].ravel().tolist() == [False, True]
    assert found["next.team.mask"].all()


def teams(**policies):
    return {"type": "MultiAgentBatch", "policy_batches": policies}


def agent(index, steps=3, start=0, **columns):
    t = list(range(start, start + steps))
    return batch(
        steps, **{"t": t, "agent_index": [index] * steps, "rewards": [index] * steps} | columns
    )


def test_rows_are_joined_across_lines_with_deaths_and_late_joins():
    saved(teams(p0=agent(5, steps=1), blues=agent(9, steps=2, start=1)), teams(p0=agent(2)))
    found = frames_of(offline(agents={"reds": 2, "blues": 1}, policies={"p0": "reds"}))
    assert found["reds.mask"].tolist() == [[1, 1], [1, 0], [1, 0]]
    assert found["next.reds.reward"][..., 0].tolist() == [[2, 5], [2, 0], [2, 0]]
    assert found["reds.observation"][:, 1].tolist() == [[0, 0.5], [1, 0.5], [0, 0]]
    assert found["blues.mask"].ravel().tolist() == [0, 1, 1]
    assert found["next.blues.mask"].ravel().tolist() == [1, 1, 0]
    assert found["next.done"].ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("lines", "agents", "message"),
    [
        ([teams(p0=agent(0))], {"reds": 1, "blues": 1}, "the policy `p0` belongs to no group"),
        ([agent(0)], {"reds": 1, "blues": 1}, "a batch with no policy belongs to no group"),
        ([teams(reds=agent(0))], {"reds": 1, "blues": 1}, "has no rows for `blues`"),
        ([agent(0), agent(4)], {"team": 1}, "line 2, row 1: `agent_index` 4 makes 2 agents"),
        ([agent(0)], {"team": 2}, "only the `agent_index` `0` for `team`, but `agents.team` is 2"),
        ([agent(0), agent(1), agent(1)], {"team": 2}, "line 3, row 1: an earlier row has the same"),
        ([agent(0), agent(1, t=None)], {"team": 2}, "the column `t` is missing"),
    ],
    ids=range(7),
)
def test_rows_that_make_no_declared_team(lines, agents, message):
    saved(*lines)
    diagnostic = only(checked(offline(agents=agents)))
    assert diagnostic.code == "S603"
    assert message in diagnostic.message


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.type=ppo", "ippo cannot learn from a dataset"),
        ("model=gru", "bc cannot train a recurrent model"),
        ("buffer.capacity=2", "a capacity of 2 frames cannot hold the dataset's 3 steps"),
        ("dataset.policies={p0:teams}", "has no group `teams`"),
        ("dataset.format=jsn", "cannot be `jsn`"),
    ],
)
def test_settings_that_do_not_go_with_a_dataset(override, message):
    saved(batch())
    assert message in only(checked(offline(), override)).message


def test_settings_that_need_a_dataset():
    assert (
        "bc learns from a dataset, and there is none" in only(checked(None, "algorithm=bc")).message
    )
    assert "no `dataset` to learn from" in only(checked(None, "env.library=none")).message
