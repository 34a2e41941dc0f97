"""The layouts of D4RL, Stable-Baselines and imitation give the episodes that were played."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from datasets import SPECS, batch, frames_of, offline, opened, saved, step
from experiments import box, checked, discrete, only, training

# Three episodes. The second is cut off by a time limit, and the others terminate.
WITH_FINALS = np.array([[10], [11], [12], [20], [21], [22], [23], [30], [31]], np.float32)
OBS, NEXT = WITH_FINALS[[0, 1, 3, 4, 5, 7]], WITH_FINALS[[1, 2, 4, 5, 6, 8]]
STARTS, DONES = [1, 0, 1, 0, 0, 1], [0, 1, 0, 0, 1, 1]
TERMINATED, TRUNCATED = [0, 1, 0, 0, 0, 1], [0, 0, 0, 0, 1, 0]
STEPS = {"actions": [0, 1, 2, 0, 1, 2], "rewards": [1, 2, 4, 8, 16, 32]}
D4RL = {"observations": OBS, **STEPS, "terminals": TERMINATED, "timeouts": TRUNCATED}
STABLE_BASELINES = {"obs": OBS, **STEPS, "episode_starts": STARTS, "episode_returns": [3, 28, 32]}
IMITATION = {
    "obs": WITH_FINALS,
    "acts": STEPS["actions"],
    "rews": STEPS["rewards"],
    "infos": np.array([{}] * 6),
    "terminal": [True, False, True],
    "indices": [2, 5],
}


def config_for(columns, /, form="npz", algorithm="cql", **dataset):
    path = f"data.{form}"
    if form == "npz":
        np.savez(path, **columns)
    else:
        lists = {name: np.asarray(column).tolist() for name, column in columns.items()}
        if form == "parquet":
            parquet.write_table(pa.table(lists), path)
        elif form == "json":
            saved(lists | {"type": "SampleBatch"})
        else:
            rows = zip(*lists.values(), strict=True)
            saved(*(dict(zip(lists, row, strict=True)) for row in rows), name=path)
    specs = {"observation": box(1), "action": discrete(3)}
    return offline(specs, path=path, algorithm=algorithm, **{"held_out": 0} | dataset)


def flat(frames, *keys):
    return [frames[key].ravel().tolist() for key in keys]


@pytest.mark.parametrize("form", ["npz", "parquet", "json", "jsonl"])
@pytest.mark.parametrize(
    "flags",
    [
        {"terminals": TERMINATED, "timeouts": TRUNCATED},
        {"terminated": TERMINATED, "truncated": TRUNCATED, "done": DONES},
        {"dones": DONES, "timeouts": TRUNCATED},
        {"terminals": TERMINATED, "episode_terminals": DONES},
    ],
    ids=["d4rl", "gymnasium", "sb3", "d3rlpy"],
)
def test_flags_are_read_under_their_usual_names(flags, form):
    config = config_for({"observations": OBS, "next_obs": NEXT, **STEPS, **flags}, form)
    assert not checked(config).diagnostics
    found = flat(frames_of(config), "starts", "next.terminated", "next.truncated")
    assert found == [STARTS, TERMINATED, TRUNCATED]


def test_gyms_time_limit_is_found_in_the_infos():
    cut = {"TimeLimit.truncated": True}
    saved(batch(2, infos=[{}, cut]), step(0, eps_id=8), step(1, eps_id=8, dones=True, infos=cut))
    found = flat(frames_of(offline()), "next.terminated", "next.truncated")
    assert found == [[0, 0, 0, 0], [0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("columns", "form"),
    [
        (IMITATION, "npz"),
        (IMITATION | {"obs": np.asfortranarray(WITH_FINALS), "indices": [0, 2, 5, 6]}, "npz"),
        ({"obs": WITH_FINALS, **STEPS, "episode_lengths": [2, 3, 1], "done": [1, 0, 1]}, "npz"),
        ({"obs": WITH_FINALS, **STEPS, "episode": [5, 5, 3, 3, 3, 4], "done": TERMINATED}, "npz"),
        (D4RL | {"observations": WITH_FINALS}, "npz"),
        (D4RL | {"observations": WITH_FINALS}, "json"),
    ],
)
def test_final_observations_become_the_last_steps_next_observations(columns, form):
    config = config_for(columns, form)
    assert not checked(config).diagnostics
    frames = frames_of(config)
    assert flat(frames, "team.observation", "next.team.observation") == [
        [10, 11, 20, 21, 22, 30],
        [11, 12, 21, 22, 23, 31],
    ]
    assert flat(frames, "starts", "next.terminated") == [STARTS, TERMINATED]
    assert frames["next.team.reward"].sum() == 63


@pytest.mark.parametrize("length", [1, 3, 1024, 3072])
def test_final_observations_of_a_dict_stay_in_step_over_several_blocks(length):
    episodes = 3072 // length
    seen = np.arange(episodes * (length + 1)).reshape(episodes, -1)
    splits = np.cumsum([length] * (episodes - 1))
    np.savez("data.npz", **{"obs.x": seen.ravel()}, acts=np.zeros(3072), indices=splits)
    frames = frames_of(offline(SPECS | {"observation": {"x": box(1)}}, path="data.npz"))
    assert flat(frames, "team.observation.x", "next.team.observation.x") == [
        seen[:, :-1].ravel().tolist(),
        seen[:, 1:].ravel().tolist(),
    ]
    assert frames["starts"].sum() == episodes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": WITH_FINALS[:8]}, "`obs` has 8 rows, but there are 6 steps, or 9 with a final"),
        ({"indices": [5, 2]}, "`indices` does not split the 6 steps"),
        ({"indices": [2, 7]}, "`indices` does not split the 6 steps"),
        ({"indices": ["a"]}, "`indices` does not split the 6 steps"),
        ({"terminal": [True, False]}, "`terminal` has 2 rows"),
        ({"terminal": [1, 0, 2]}, "holds the value 2"),
    ],
)
def test_episodes_that_do_not_add_up_are_refused(change, message):
    assert message in only(checked(config_for(IMITATION | change))).message


def test_start_flags_part_episodes_but_do_not_say_how_they_ended():
    assert flat(frames_of(config_for(STABLE_BASELINES, algorithm="bc")), "starts") == [STARTS]
    config = config_for(STABLE_BASELINES)
    assert "`dataset.episode_end`" in only(checked(config)).help
    keys = ("starts", "next.terminated", "next.truncated")
    cut = frames_of(config, "dataset.episode_end=truncated")
    assert flat(cut, *keys) == [STARTS, [0] * 6, DONES]
    limited = frames_of(config, "dataset.episode_end=terminated", "env.time_limit=3")
    assert flat(limited, *keys) == [STARTS, TERMINATED, TRUNCATED]
    too_short = checked(config, "dataset.episode_end=terminated", "env.time_limit=2")
    assert "row 5: the episode has more steps than `env.time_limit`" in only(too_short).message


@pytest.mark.trains
@pytest.mark.parametrize(
    ("override", "targets"),
    [
        ("buffer.sampler=uniform", {(10, 1, 11), (20, 4, 21), (21, 8, 22)}),
        ("buffer.sampler=prioritized", {(10, 1, 11), (20, 4, 21), (21, 8, 22)}),
        ("buffer.n_step=3", {(20, 8, 22), (21, 8, 22)}),
    ],
)
def test_a_step_with_an_unknown_next_observation_is_never_learnt_from(override, targets):
    with training(config_for(D4RL), override, "algorithm.gamma=0.5") as run:
        (metrics,) = run.train()
        sample = torch.cat(list(run.source.samplers["team"].samples(20)))
    names = ("steps", "episodes", "reward_sum", "skipped_steps")
    assert [metrics[f"dataset/{name}"] for name in names] == [6, 3, 63, 1]
    assert set(sample["team", "observation"].flatten().tolist()) == {10, 11, 20, 21, 30}
    rows = sample[~sample["next", "team", "terminated"].flatten()]
    keys = [("team", "observation"), ("next", "team", "reward"), ("next", "team", "observation")]
    assert set(zip(*(rows[key].flatten().tolist() for key in keys), strict=True)) == targets


@pytest.mark.trains
def test_a_step_with_an_unknown_next_observation_is_not_scored_when_held_out():
    with training(
        config_for(D4RL | {"terminals": [0] * 6, "timeouts": [0, 0, 1] * 2}, held_out=0.5)
    ) as run:
        (metrics,) = run.train()
        scored = run.source.samplers["team"].withheld(9)["team", "observation"].flatten().tolist()
    assert scored in ([10, 11], [21, 22])
    assert metrics["dataset/held_out_steps"] == 2


def test_data_with_few_known_next_observations_is_refused():
    config = config_for(D4RL | {"terminals": [0] * 6, "timeouts": [1] * 6})
    assert "most steps neither terminate nor are followed" in only(checked(config)).message


def test_a_derived_state_follows_the_living_and_a_gap_is_not_bridged():
    rows = [
        step(t, agent_id=agent, state=[t], dones=agent == 1)
        for t, agent in [(0, 0), (0, 1), (1, 0), (3, 0), (4, 0)]
    ]
    saved(*rows)
    config = offline(SPECS | {"state": box(1)}, agents={"team": 2}, algorithm="cql")
    with opened(config, "dataset.ignore_columns=[new_obs]") as data:
        assert data.is_next_unknown.tolist() == [False, True, False, True]
        assert data.read(np.array([0, 2]))["next.state"].tolist() == [[1], [4]]


@pytest.mark.parametrize(
    "name", ["is_last", "time_out", "not_done", "infos.EpisodeDone", "masks", "env_id", "obs2"]
)
def test_an_unread_column_that_may_matter_is_refused_until_it_is_named(name):
    config = config_for({"obs": OBS, **STEPS, "dones": TERMINATED, name: TRUNCATED})
    report = checked(config)
    assert not report.ok
    assert f"the column `{name}` looks like" in only(report).message
    config["dataset"]["ignore_columns"] = [name]
    assert not checked(config).diagnostics


def test_such_a_column_is_found_on_any_line_and_is_a_warning_beside_complete_flags():
    saved(step(0), step(1, time_out=True))
    assert not checked(offline()).ok
    assert not checked(offline(columns={"truncateds": "time_out"})).diagnostics
    report = checked(config_for(D4RL | {"is_last": DONES}))
    assert (report.ok, only(report).code) == (True, "S604")


def test_ordinary_extra_columns_and_second_names_are_passed_over():
    extras = ["infos/qpos", "last_action", "terminal_observation", "weights", "action", "indices"]
    assert not checked(config_for(D4RL | dict.fromkeys(extras, OBS))).diagnostics


def test_a_column_cannot_be_both_named_and_ignored():
    config = config_for(D4RL, columns={"dones": "timeouts"}, ignore_columns=["timeouts"])
    assert only(checked(config)).key == "dataset.ignore_columns"


def test_a_star_leaves_only_rllibs_names():
    columns = {"obs": OBS, **STEPS, "timeouts": DONES, "episode_starts": STARTS, "indices": [2]}
    config = config_for(columns | {"is_last": DONES}, algorithm="bc", ignore_columns=["*"])
    assert frames_of(config)["starts"].sum() == 1
