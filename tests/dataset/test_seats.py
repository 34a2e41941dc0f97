"""Which agent a row belongs to, and which ids are the same."""

import random

import pyarrow as pa
import pytest
from pyarrow import parquet

from datasets import batch, frames_of, listed, offline, opened, saved, step
from experiments import checked, only

PAIR = offline(agents={"team": 2})


def swapping(ids):
    """Two episodes, in which RLlib met the agents in opposite orders. A reward names its agent."""
    return [
        step(t, eps_id=episode, agent_id=name, agent_index=index, rewards=ids.index(name))
        for episode, order in enumerate([ids[::-1], ids])
        for index, name in enumerate(order)
        for t in range(2)
    ]


@pytest.mark.parametrize(
    "ids", [["agent_2", "agent_10"], [2, 10], ["9", "10"], ["a", "a1", "b"], ["x1_y9", "x1_y10"]]
)
@pytest.mark.parametrize("path", ["data.json", "data.parquet"])
def test_agents_are_seated_by_their_ids_in_natural_order(ids, path):
    rows = swapping(ids)
    for seed in range(3):
        random.Random(seed).shuffle(rows)
        saved(*rows) if path == "data.json" else parquet.write_table(
            pa.Table.from_pylist(rows), path
        )
        frames = frames_of(offline(agents={"team": len(ids)}, path=path))
        assert frames["next.team.reward"][..., 0].tolist() == [list(range(len(ids)))] * 4


def test_an_agent_keeps_its_seat_where_another_is_missing_and_needs_no_index():
    saved(step(agent_id="b"), step(agent_id="a"), step(agent_id="b", eps_id=8))
    assert frames_of(PAIR)["team.mask"].tolist() == [[True, True], [False, True]]


def test_a_batch_may_name_its_agent_once():
    saved(batch(t=[0, 1, 2], agent_id="b"), batch(1, t=[0], agent_id=["a"]))
    assert frames_of(PAIR)["team.mask"].sum(0).tolist() == [1, 3]


@pytest.mark.parametrize("nothing", [None, float("nan")])
def test_an_id_that_is_null_is_no_id(nothing):
    saved(*[step(agent_id=nothing, agent_index=n, rewards=n) for n in (1, 0)])
    assert frames_of(PAIR)["next.team.reward"].ravel().tolist() == [0, 1]


def test_the_only_agent_of_a_group_may_have_another_index_in_each_episode():
    saved(
        *[
            step(eps_id=episode, policy_id=group, agent_index=index)
            for episode, order in enumerate([["reds", "blues"], ["blues", "reds"]])
            for index, group in enumerate(order)
        ]
    )
    assert frames_of(offline(agents={"reds": 1, "blues": 1}))["reds.mask"].all()


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["c", "b", "a"], "line 3: `agent_id` a makes 3 agents, but `agents.team` is 2"),
        (["a", "a"], "only the `agent_id` `a` for `team`, but `agents.team` is 2"),
        ([1, "1"], "only the `agent_id` `1` for `team`"),
        (["a", None], "line 2: the row has no `agent_id`"),
        (["a", ["b"]], "line 2: `agent_id` holds ['b'], not a whole number or text"),
    ],
)
def test_ids_that_make_no_team_are_refused(ids, message):
    saved(*[step(eps_id=n, agent_id=name, agent_index=n % 2) for n, name in enumerate(ids)])
    assert message in only(checked(PAIR)).message


def test_several_agents_need_an_id_or_an_index():
    saved(step(), step())
    assert "`agent_id` or `agent_index` is missing" in only(checked(PAIR)).message


def test_the_digest_of_the_first_release_which_seated_by_index_is_known():
    rows = swapping(["a", "b"])
    saved(*[row | {"agent_id": None} for row in rows])
    with opened(PAIR) as data:
        released = data.digest()
    saved(*rows)
    with opened(PAIR) as data:
        assert data.digest() != released
        assert data.had_digest(released)
        assert data.had_digest(data.digest())
    saved(*rows[1:])
    with opened(PAIR) as data:
        assert not data.had_digest(released)


@pytest.mark.parametrize("agents", [1, 2])
@pytest.mark.parametrize("ids", [[7, "7", 7.0], ["7.0", 7, "7"], [-1, "-1", -1.0], [0, "0", 0.0]])
def test_a_number_is_one_episode_however_it_is_written(ids, agents):
    def frames(ids):
        saved(*[step(t, eps_id=ids[t - n], agent_index=n) for t in range(3) for n in range(agents)])
        return listed(frames_of(offline(agents={"team": agents})))

    assert frames(ids) == frames([7, 7, 7])


@pytest.mark.parametrize("ids", [["1e2", "100"], ["1.1", "1.10"], [2**60, str(2**60 + 1)], [7, -7]])
def test_other_ids_stay_apart(ids):
    saved(step(0, eps_id=ids[0]), step(1, eps_id=ids[1]))
    assert frames_of(offline())["starts"].all()


@pytest.mark.parametrize("other", ["007", " 7", "+7"])
def test_an_id_that_may_or_may_not_be_another_is_refused(other):
    saved(step(0, eps_id=other), step(1, eps_id=other))
    assert frames_of(offline())["starts"].sum() == 1
    saved(step(0), step(1, eps_id=other))
    assert f'line 2: `eps_id` holds both 7 and "{other}"' in only(checked(offline())).message


def test_rows_that_collide_through_the_spelling_of_an_id_say_so():
    saved(*[step(eps_id=name, agent_index=n) for name in (7, "7") for n in range(2)])
    assert 'since the `eps_id` 7 and "7" are one episode' in only(checked(PAIR)).message
