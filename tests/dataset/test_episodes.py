"""Which rows make an episode, where ids are reused or missing, and which episodes are held out."""

import numpy as np
import pytest

import shapewright
from datasets import batch, frames_of, offline, saved
from experiments import box, checked, discrete, only, written
from shapewright.learning.offline import _held_out_frames

TEAMS = {"reds": 1, "blues": 1}


def team(*groups, eps_id=7, steps=3, first=0):
    own = batch(steps, eps_id=[eps_id] * steps, t=list(range(first, first + steps)))
    return {"type": "MultiAgentBatch", "policy_batches": dict.fromkeys(groups, own)}


def test_whole_files_may_reuse_an_id_while_another_episode_spans_files():
    saved(team("reds", "blues"), team("reds", eps_id=8), name="data/a.json")
    saved(team("reds", "blues"), team("blues", eps_id=8), name="data/b.json")
    frames = frames_of(offline(agents=TEAMS, path="data"))
    assert frames["starts"].tolist() == [True, False, False] * 3
    assert frames["reds.mask"].all()
    assert frames["blues.mask"].all()


@pytest.mark.parametrize(
    "files",
    [
        [team("reds"), team("blues"), team("reds"), team("blues")],
        [team("reds", "blues"), team("reds", "blues", steps=1, first=1)],
    ],
    ids=["whose partner is which", "a stray row"],
)
def test_a_reused_id_that_would_tear_teams_apart_is_refused(files):
    for number, line in enumerate(files):
        saved(line, name=f"data/{number}.json")
    assert (
        "an earlier row has the same" in only(checked(offline(agents=TEAMS, path="data"))).message
    )


def test_one_agents_repeated_row_is_refused_but_a_new_start_is_not():
    saved(batch(t=[0, 1, 2]), batch(t=[0, 1, 2]))
    assert frames_of(offline())["starts"].sum() == 2
    saved(batch(t=[0, 1, 2]), batch(1, t=[1]))
    assert "line 2: an earlier row" in only(checked(offline())).message


def test_without_ids_rows_keep_their_order():
    saved(batch(4, eps_id=None, t=[2, 3, 0, 1], dones=[0, 1, 0, 0]))
    frames = frames_of(offline())
    assert frames["team.observation"][:, 0, 0].tolist() == [0, 1, 2, 3]
    assert frames["starts"].tolist() == [True, False, True, False]


def test_an_id_may_be_written_with_a_point_and_a_foreign_seat_means_nothing():
    saved(batch(eps_id=[7.0, 7, 7.0], seat=[3, 3, 3]))
    assert frames_of(offline())["starts"].sum() == 1


def test_done_but_not_terminated_is_truncated():
    saved(batch(terminateds=[False] * 3))
    assert frames_of(offline())["next.truncated"].ravel().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("names", "order"),
    [(["2", "10", "a"], [1, 0, 2]), (list(map(str, range(11))), list(range(11)))],
)
def test_a_flattened_dict_is_in_text_order_and_a_tuple_in_number_order(names, order):
    flat = [list(range(len(names)))]
    saved(batch(1, obs=flat, new_obs=flat))
    frames = frames_of(offline({"observation": {n: box(1) for n in names}, "action": discrete(3)}))
    assert [frames[f"team.observation.{name}"].item() for name in names] == order


def test_a_folders_other_files_are_named_and_a_glob_passes_over_bookkeeping():
    for name in ("a.json", "part-1", "_SUCCESS"):
        saved(batch(), name=f"data/{name}")
    assert "also holds `part-1`, which is not read" in only(checked(offline(path="data"))).message
    assert len(frames_of(offline(path="data/*", format="json"))["starts"]) == 6


@pytest.mark.parametrize(
    "lengths", [[500, 3], [50, 50], [100], [10] * 10, [1] * 50 + [450], [3] * 33]
)
@pytest.mark.parametrize("seed", range(3))
def test_about_the_wanted_share_is_held_out(lengths, seed):
    starts = np.concatenate([np.arange(length) == 0 for length in lengths])
    assert 0.05 <= _held_out_frames(starts, 0.1, seed).mean() <= 0.15
    assert not _held_out_frames(starts, 0, seed).any()


@pytest.mark.trains
@pytest.mark.parametrize(
    ("data", "message"), [(batch(rewards=[0, 0, 9]), "but other values"), (batch(4), "had 3 steps")]
)
def test_a_run_is_resumed_only_on_the_data_that_it_began_with(data, message):
    saved(batch())
    shapewright.run(written(offline(log_every=2)), "hydra.run.dir=out")
    saved(data)
    with pytest.raises(shapewright.Fault, match=message):
        shapewright.resume("out", "dataset.updates=4")
    saved(batch(), name="moved.json")
    assert len(shapewright.resume("out", "dataset={updates:4,path:moved.json}").metrics) == 2
