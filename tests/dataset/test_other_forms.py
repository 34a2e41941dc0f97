"""Data as people have it: `.npz`, Minari, other names for columns, and no next observation."""

import json
import warnings
from pathlib import Path

import minari
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from pyarrow import parquet

from datasets import SPECS, batch, frames_of, offline, saved, step
from experiments import box, checked, discrete, only, training

RENAMED = {"obs": "pixels", "new_obs": "pixels_after", "terminateds": "crashed"}
MASK = {"kind": "binary", "shape": [3]}


def columns(steps=3, **changes):
    return {name: np.array(each) for name, each in batch(steps, type=None, **changes).items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, key)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray])
def test_an_npz_gives_what_the_same_json_does(save, arrange):
    saved(batch(2500))
    save("data.npz", notes=np.array({}), **{n: arrange(c) for n, c in columns(2500).items()})
    assert_same(frames_of(offline(path="data.npz")), frames_of(offline()))
    assert "about 2,500 steps" in checked(offline(path="data.npz")).remarks[0]


def test_an_npz_may_have_leaves_and_several_groups():
    own = {"obs.pos": np.eye(2), "obs/kind": [3, 1], "actions": [0, 2], "policy_id": ["b", "a"]}
    np.savez("data.npz", **own, eps_id=["x", "x"], t=[0, 0])
    specs = {"observation": {"pos": box(2), "kind": discrete(4)}, "action": discrete(3)}
    frames = frames_of(offline(specs, agents={"a": 1, "b": 1}, path="data.npz"))
    assert (frames["a.observation.kind"].item(), frames["b.observation.pos"].tolist()) == (
        1,
        [[[1, 0]]],
    )


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"obs": np.array([{}] * 3)}, "`obs` holds Python objects"),
        ({"obs": np.zeros((4, 2))}, "has 3 rows, but `obs` has 4"),
        ({"obs.x": np.zeros(3)}, "the file has both `obs` and `obs.x`"),
        ({"rewards": np.array(1.0)}, "`rewards` is one value"),
        ({"actions": np.array([0, 1, 7])}, "row 3: `actions` holds the index 7"),
    ],
)
def test_a_faulty_npz_is_refused_with_its_cause(changes, text):
    np.savez("data.npz", **columns() | changes)
    assert text in only(checked(offline(path="data.npz"))).message


def test_an_npz_that_is_cut_short_is_refused():
    np.savez("data.npz", **columns())
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:-40])
    assert "not a whole `.npz` file" in only(checked(offline(path="data.npz"))).message


@pytest.mark.parametrize("name", ["data.npz", "data.parquet", "steps.json", "batch.json"])
def test_other_names_are_mapped_and_offered(name):
    saved(batch())
    own = columns()
    own["terminateds"] = own.pop("dones")
    own = {RENAMED.get(key, key): column.tolist() for key, column in own.items()}
    np.savez("data.npz", **own)
    parquet.write_table(pa.table(own), "data.parquet")
    saved(
        *(dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True)),
        name="steps.json",
    )
    saved(own | {"type": "SampleBatch"}, name="batch.json")
    assert_same(
        frames_of(offline(path=name, columns=RENAMED, algorithm="crr")), frames_of(offline())
    )
    found = only(checked(offline(path=name)))
    assert "`obs` is missing" in found.message
    assert "`pixels`" in found.help
    assert "`dataset.columns.obs`" in found.help


def test_a_name_of_ours_that_the_file_uses_for_another_column_is_only_that():
    saved(batch())
    saved(
        batch(state=batch()["obs"], obs=None, t=batch()["actions"], actions=None), name="odd.json"
    )
    mapped = offline(path="odd.json", columns={"obs": "state", "actions": "t"})
    assert_same(frames_of(mapped), frames_of(offline()))


def test_a_name_that_the_file_lacks_is_refused_though_its_column_is_optional():
    np.savez("data.npz", **columns(), **{"infos/timeouts": np.array([0, 1, 0])})
    found = only(checked(offline(path="data.npz", columns={"truncateds": "timeout"})))
    assert (found.key, "`timeout`" in found.message) == ("dataset.columns.truncateds", True)
    frames = frames_of(offline(path="data.npz", columns={"truncateds": "infos/timeouts"}))
    assert frames["next.team.truncated"].ravel().tolist() == [False, True, False]


@pytest.mark.parametrize(("limit", "is_cut"), [(3, True), (4, False)])
def test_a_termination_at_the_envs_time_limit_is_a_truncation(limit, is_cut):
    np.savez("data.npz", **columns() | {"t": np.arange(3), "dones": np.array([0, 0, 1])})
    env = {"library": "none", "time_limit": limit}
    frames = frames_of(offline(path="data.npz", algorithm="crr") | {"env": env})
    flags = [frames[f"next.team.{name}"][-1].item() for name in ("truncated", "terminated")]
    assert flags == [is_cut, not is_cut]


def test_a_mapping_the_wrong_way_round_is_turned():
    saved(batch())
    assert (
        only(checked(offline(columns={"observations": "obs"}))).help == "write `obs: observations`"
    )


@pytest.mark.trains
def test_bc_needs_only_observations_and_actions_and_takes_the_next_rows_for_the_rest():
    rows = [
        step(t, agent_id=agent, obs=[t, agent], new_obs=None, rewards=None, dones=None)
        for t in range(3)
        for agent in (1, 0)
    ]
    saved(*({name: value for name, value in row.items() if value is not None} for row in rows))
    config = offline(agents={"team": 2})
    after = frames_of(config)["next.team.observation"]
    assert after.tolist() == [[[t, 0], [t, 1]] for t in (1, 2, 2)]
    with training(config, "transforms=[{type:stack_frames,n:2}]") as run:
        assert list(run.train())[-1]["dataset/steps"] == 3
    assert "`rewards` is missing" in only(checked(config, "algorithm.type=crr")).message


def test_rllibs_packed_episodes_are_refused_with_the_way_to_convert_them():
    parquet.write_table(pa.table({"item": [b"\x80"]}), "data.parquet")
    assert "output_write_episodes=False" in only(checked(offline(path="data.parquet"))).help


def in_minari(episodes, observation_space, action_space, monkeypatch, storage="hdf5"):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    spaces = {"observation_space": observation_space, "action_space": action_space}
    buffers = [EpisodeBuffer(id=number, **each) for number, each in enumerate(episodes)]
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("mine-v0", buffers, data_format=storage, **spaces)
    return "mine-v0"


def episode(steps, *, is_cut=False):
    last = np.arange(steps) == steps - 1
    return {
        "observations": np.array([[t, 0.5] for t in range(steps + 1)], np.float32),
        "actions": np.arange(steps) % 3,
        "rewards": [1.5] * steps,
        "terminations": list(last & (not is_cut)),
        "truncations": list(last & is_cut),
    }


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_a_minari_dataset_gives_what_the_same_json_does(storage, monkeypatch):
    path = in_minari(
        [episode(3), episode(2, is_cut=True)],
        spaces.Box(0, 9, (2,)),
        spaces.Discrete(3),
        monkeypatch,
        storage,
    )
    saved(batch(3), batch(2, eps_id=[8, 8], truncateds=[False, True]))
    for folder in (path, f"{path}/data", "."):
        assert checked(offline(path=folder)).diagnostics == ()
        assert_same(frames_of(offline(path=folder)), frames_of(offline()))
    assert only(checked(offline(path=path, columns={"obs": "x"}))).key == "dataset.columns"


def test_minaris_dicts_are_leaves_and_its_tuples_with_a_reward_each_are_agents(monkeypatch):
    one = episode(2)
    seen = tuple({"pos": one["observations"] + agent} for agent in (0, 1))
    pair = one | {
        "observations": seen,
        "actions": (np.array([0, 1]), np.array([2, 2])),
        "rewards": np.array([[1, 2], [3, 4]]),
    }
    each = spaces.Dict(pos=spaces.Box(0, 9, (2,))), spaces.Discrete(3)
    path = in_minari([pair], *(spaces.Tuple([space] * 2) for space in each), monkeypatch)
    frames = frames_of(
        offline(SPECS | {"observation": {"pos": box(2)}}, agents={"team": 2}, path=path)
    )
    assert frames["team.action"].tolist() == [[0, 2], [1, 2]]
    assert frames["next.team.reward"][..., 0].tolist() == [[1, 2], [3, 4]]
    assert frames["next.team.observation.pos"][1].tolist() == [[2, 0.5], [3, 1.5]]


def test_minaris_agents_can_be_given_to_groups(monkeypatch):
    own = {
        "observations": (np.zeros((2, 1), np.float32), np.ones((2, 2), np.float32)),
        "actions": (np.array([1]), np.array([2])),
        "rewards": np.array([[5.0, 6.0]]),
        "terminations": np.array([True]),
        "truncations": np.array([False]),
    }
    seen = spaces.Tuple([spaces.Box(0, 1, (size,)) for size in (1, 2)])
    path = in_minari([own], seen, spaces.Tuple([spaces.Discrete(3)] * 2), monkeypatch)
    config = offline(agents={"a": 1, "b": 1}, path=path, policies={"agent_0": "a", "agent_1": "b"})
    config["specs"] = {g: SPECS | {"observation": box(n)} for g, n in (("a", 1), ("b", 2))}
    frames = frames_of(config)
    assert [frames[f"next.{group}.reward"].item() for group in "ab"] == [5, 6]


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minaris_infos_give_the_mask_before_and_after_each_step(storage, monkeypatch):
    masks = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 1]], np.int8)
    own = episode(2) | {"infos": {"action_mask": masks}}
    path = in_minari([own], spaces.Box(0, 9, (2,)), spaces.Discrete(3), monkeypatch, storage)
    frames = frames_of(offline(SPECS | {"action_mask": MASK}, path=path))
    assert frames["team.action_mask"][:, 0].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert frames["next.team.action_mask"][:, 0].tolist() == [[0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"infos": {"action_mask": np.ones((5, 3))}}, "has 5 entries, but its 5 steps need 6"),
        ({"infos": {"action_mask": np.ones((1, 3))}}, "has 1 entries, but its 5 steps need 6"),
        ({"infos": {"action_mask": np.ones((6, 2))}}, "`action_mask` holds the shape [2]"),
        ({"observations": np.ones((5, 2), np.float32)}, "`observations` of episode 0 has 5"),
        ({"actions": np.zeros(4, int)}, "`actions` has 4 entries for 5 steps"),
        ({"terminations": [True]}, "`terminateds` has 1 entries for 5 steps"),
    ],
)
def test_a_misshapen_minari_column_is_named_if_it_is_needed(change, message, monkeypatch):
    own = episode(5) | {"infos": {"action_mask": np.ones((6, 3))}} | change
    path = in_minari([own], spaces.Box(0, 9, (2,)), spaces.Discrete(3), monkeypatch)
    assert message in only(checked(offline(SPECS | {"action_mask": MASK}, path=path))).message
    assert checked(offline(path=path)).ok == ("infos" in change)


def test_unpadded_minari_agents_are_refused_in_a_padded_group(monkeypatch):
    own = episode(1) | {
        "observations": (np.zeros((2, 1), np.float32), np.ones((2, 2), np.float32)),
        "actions": (np.array([1]), np.array([2])),
        "rewards": np.array([[5.0, 6.0]]),
    }
    seen = spaces.Tuple([spaces.Box(0, 1, (size,)) for size in (1, 2)])
    path = in_minari([own], seen, spaces.Tuple([spaces.Discrete(3)] * 2), monkeypatch)
    specs = SPECS | {"observation": box(2, agent_sizes=[1, 2])}
    found = only(checked(offline(specs, agents={"team": 2}, path=path)))
    assert "`obs` holds the shape [1]" in found.message
    assert "pad them, or give agents of different sizes their own groups" in found.help


def test_a_minari_dataset_without_its_spaces_has_no_env_made(monkeypatch):
    path = in_minari([episode(2)], spaces.Box(0, 9, (2,)), spaces.Discrete(3), monkeypatch)
    index = Path(path, "data/metadata.json")
    index.write_text(
        json.dumps({k: v for k, v in json.loads(index.read_text()).items() if k != "action_space"})
    )
    assert "it lacks its spaces" in only(checked(offline(path=path))).message
