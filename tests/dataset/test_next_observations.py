"""A `new_obs` that is not the next row's `obs` is stored as given, or refused."""

import numpy as np
import pytest
import torch

import shapewright
from datasets import SPECS, batch, frames_of, offline, saved, step
from experiments import box, checked, only, training

SEEN, SEEN_NEXT = [0, 1, 2, 3, 4, 5], [1, 2, 9, 4, 5, 8]


def jumping(agents):
    """The first agent's `new_obs` is `SEEN_NEXT`. The others go on where they left off."""
    rows = [step(t, agent_index=0, new_obs=[SEEN_NEXT[t], 0], rewards=1) for t in SEEN]
    saved(*rows, *[step(t, agent_index=n) for t in SEEN for n in range(1, agents)])
    return offline(agents={"team": agents}, algorithm="cql", held_out=0)


def of_first_agent(rows, *keys):
    return [rows[key][..., 0, 0].flatten() for key in keys]


def pairs(rows):
    return of_first_agent(rows, ("team", "observation"), ("next", "team", "observation"))


@pytest.mark.trains
@pytest.mark.parametrize("agents", [1, 2])
@pytest.mark.parametrize(
    "override",
    [
        "transforms=[]",
        "transforms=[{type:flatten}]",
        "transforms=[{type:agent_id}]",
        "transforms=[{type:normalize}]",
        "buffer.transforms=[{type:flatten}]",
        "buffer.sampler=slice",
    ],
)
def test_it_is_stored_and_sampled_as_given(override, agents):
    with training(jumping(agents), override) as run:
        held, drawn = (
            run.source.buffers[0].contents(),
            next(iter(run.source.samplers["team"].samples(1))),
        )
    seen, seen_next = pairs(held)

    def unscaled(values):
        return ((values - seen[0]) / (seen[1] - seen[0])).round().long().tolist()

    assert (unscaled(seen), unscaled(seen_next)) == (SEEN, SEEN_NEXT)
    before, after = map(unscaled, pairs(drawn[drawn["team", "mask"][..., 0]]))
    assert after == [SEEN_NEXT[t] for t in before]


@pytest.mark.trains
@pytest.mark.parametrize("agents", [1, 2])
def test_a_window_of_rewards_ends_there(agents):
    with training(jumping(agents), "buffer.n_step=2", "algorithm.gamma=0.5") as run:
        rows = run.source.buffers[0][:]
    assert pairs(rows)[1].tolist() == [2, 9, 9, 5, 8, 8]
    assert torch.equal(rows["next", "team", "reward"][:, 0, 0], torch.tensor([1.5, 1.5, 1] * 2))


@pytest.mark.trains
@pytest.mark.parametrize("transform", ["{type:stack_frames,n:2}", "{type:step_limit,steps:4}"])
def test_a_transform_that_would_forget_the_episode_there_is_refused(transform):
    with pytest.raises(shapewright.Fault, match="line 3: the next step does not begin where"):
        training(jumping(2), f"transforms=[{transform}]").__enter__()


WALK = np.array([0, 0, 1, 1, 1, 2, 3, 3, 4, 5, 5])
"""It often stands still, so a shifted column still matches the next row at times."""


def walking(seen, seen_next, **columns):
    rows = {"obs": [[int(x), 0] for x in seen], "new_obs": [[int(x), 0] for x in seen_next]}
    saved(batch(len(seen), **rows, **columns))
    return offline(algorithm="cql")


@pytest.mark.parametrize("ids", [{}, {"eps_id": None}])
@pytest.mark.parametrize(
    ("seen", "seen_next", "named"),
    [
        (WALK, WALK, "the same row"),
        (WALK[1:], WALK[:-1], "the previous row"),
        (WALK[:-2], WALK[2:], "the row after the next"),
    ],
)
def test_a_shifted_column_is_refused_and_the_shift_is_named(seen, seen_next, named, ids):
    report = checked(config := walking(seen, seen_next, **ids))
    assert not report.ok
    assert f"`new_obs` is always the `obs` of {named}, and not" in only(report).message
    assert not checked(config, "dataset.check_continuity=false").diagnostics


@pytest.mark.parametrize(
    ("columns", "is_accepted"),
    [({}, False), ({"eps_id": None, "t": list(range(6))}, False), ({"eps_id": None}, True)],
)
def test_rows_that_never_meet_are_refused_unless_they_may_be_shuffled(columns, is_accepted):
    report = checked(walking([4, 0, 3, 5, 2, 1], [5, 1, 4, 6, 3, 2], **columns))
    assert report.ok == is_accepted
    assert "`new_obs` is never the next row's `obs`" in only(report).message


def test_one_shifted_file_is_found_among_good_ones():
    saved(batch(9), name="data/a.json")
    saved(batch(5, new_obs=batch(5)["obs"], eps_id=[8] * 5), name="data/b.json")
    assert only(checked(offline(path="data"))).file == "data/b.json"


def with_states(groups, **change):
    rows = [
        step(t, agent_index=n, policy_id=group, state=[t], new_state=[9])
        for t in range(2)
        for n, group in enumerate(groups)
    ]
    saved(*rows[:2], rows[2] | change, rows[3])
    return offline(SPECS | {"state": box(1)}, agents={g: groups.count(g) for g in groups})


@pytest.mark.parametrize("groups", ["aa", "ab"])
def test_a_state_is_stored_as_given_unless_the_rows_of_a_step_differ(groups):
    frames = frames_of(with_states(groups))
    assert (frames["state"].tolist(), frames["next.state"].tolist()) == ([[0], [1]], [[9], [9]])
    for column in ("state", "new_state"):
        message = only(checked(with_states(groups, **{column: [5]}))).message
        assert f"line 3: `{column}` differs from that of another agent's row" in message
