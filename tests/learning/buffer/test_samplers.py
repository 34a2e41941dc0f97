"""Slices, n-step windows and priorities, by literal values and against a plain list."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from tensordict import TensorDict

from shapewright import Fault, ShapeSafeBuffer
from shapewright.learning.buffer.samplers import SumTree
from shapewright.shapes import AGENT, ENV, Axis, Spec
from shapewright.shapes.batches import one_step, with_next

TEAM_ROWS, AGENT_ROWS = ["env", "time"], ["env", "time", "agent"]


class World:
    """Makes steps, and keeps each env's in a list. An agent sees `[env, step, agent]`."""

    def __init__(self, envs, agents, steps, **options):
        place = Spec("continuous", "float32", (Axis("place", 3),))
        specs = one_step(
            {"team.observation": place}, Axis(ENV, envs), {"team": Axis(AGENT, agents)}
        )
        self.buffer = ShapeSafeBuffer(with_next(specs), capacity=envs * steps, **options)
        self.agents, self.capacity = agents, steps
        self.lists = [[] for _ in range(envs)]

    def write(self, events):
        """For each env, what happens at each step: nothing, an ending, or `(flag, agent)`."""
        rows = [
            torch.stack([self._step(env, event) for event in own]) for env, own in enumerate(events)
        ]
        return self.buffer.extend(torch.stack(rows))

    def _step(self, env, event):
        steps, everyone = self.lists[env], torch.ones(self.agents, dtype=torch.bool)
        is_new = not steps or steps[-1]["next", "done"].item()
        alive = everyone if is_new else steps[-1]["next", "team", "mask"]
        flag, who = event if isinstance(event, tuple) else (event, slice(None))
        hit = torch.zeros_like(alive)
        hit[who] = bool(flag)
        terminated, truncated = (
            ~alive | (hit & (flag == "terminated")),
            alive & hit & (flag == "truncated"),
        )
        done = terminated | truncated

        def seen(step, mask):
            places = torch.tensor(
                [[env, step, agent] for agent in range(self.agents)], dtype=torch.float32
            )
            return TensorDict({"observation": places, "mask": mask}, [self.agents])

        after = seen(len(steps) + (0.5 if done.all() else 1), ~done)
        after["reward"] = (alive * (1.0 + len(steps) % 3))[:, None]
        flags = {"done": done, "terminated": terminated, "truncated": truncated}
        after.update({name: each[:, None] for name, each in flags.items()})
        whole = {name: each.all()[None] for name, each in flags.items()}
        steps.append(
            TensorDict({"team": seen(len(steps), alive), "next": {"team": after, **whole}})
        )
        return steps[-1]

    def is_held(self, env, step):
        return max(0, len(self.lists[env]) - self.capacity) <= step < len(self.lists[env])

    def goes_on(self, env, step):
        return (
            self.is_held(env, step)
            and self.is_held(env, step + 1)
            and not self.lists[env][step]["next", "done"]
        )


def places(sample):
    return sample["team", "observation"].long()


def test_slices_stay_in_one_episode_of_one_env_also_across_the_seam():
    world = World(2, 1, 13, layout=AGENT_ROWS, sampler="slice", slice_len=4, batch_size=400)
    for _ in range(4):
        world.write([[None] * 4 + ["terminated"], [None] * 5])
    sample = world.buffer.sample()
    env, step, _ = places(sample).unbind(-1)
    whole = sample["valid"].all(1)
    assert sample.batch_size == (100, 4)
    assert (env == env[:, :1]).all()
    assert (step[whole].diff() == 1).all()
    starts = set(zip(env[whole, 0].tolist(), step[whole, 0].tolist(), strict=True))
    assert starts == {(0, 10), (0, 11), (0, 15), (0, 16)} | {(1, start) for start in range(7, 17)}
    assert step[~whole][:, :3].unique(dim=0).tolist() == [[7, 8, 9]]


def test_an_episode_shorter_than_a_slice_is_padded_and_masked():
    world = World(1, 2, 9, sampler="slice", slice_len=4, batch_size=12)
    world.write([[None, "terminated"] * 2])
    sample = world.buffer.sample()
    assert sample["team", "observation"].shape == (3, 4, 2, 3)
    assert sample["valid"].tolist() == sample["team", "mask"][..., 0].tolist() == [[1, 1, 0, 0]] * 3


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
def test_whole_episodes_are_all_as_likely_whatever_their_lengths(layout):
    torch.manual_seed(0)
    world = World(1, 2, 8, layout=layout, sampler="episode", slice_len=5, batch_size=15000)
    world.write([["terminated", None, "truncated", None, None, None, None, "terminated"]])
    sample = world.buffer.sample()
    steps = places(sample)[..., 1].reshape(3000, 5, -1)[..., 0]
    drawn, counts = torch.where(sample["valid"], steps, -1).unique(dim=0, return_counts=True)
    assert drawn.tolist() == [[0, -1, -1, -1, -1], [1, 2, -1, -1, -1], [3, 4, 5, 6, 7]]
    assert counts.tolist() == pytest.approx([1000] * 3, abs=100)


def test_trimming_keeps_every_step_and_gives_few_lengths():
    def trimmed_length(steps):
        options = {"sampler": "episode", "slice_len": 50, "batch_size": 100, "trim_slices": True}
        world = World(1, 1, 50, layout=TEAM_ROWS, **options)
        world.write([[*[None] * (steps - 1), "terminated"]])
        sample = world.buffer.sample()
        assert sample["valid"].sum(1).tolist() == [steps, steps]
        return sample.shape[1]

    assert {trimmed_length(steps) for steps in range(26, 51)} == {50}
    assert {trimmed_length(steps) for steps in range(14, 26)} == {25}
    assert trimmed_length(1) == 1


def test_an_episode_that_is_too_long_is_drawn_in_slices_as_often_as_its_steps_ask():
    torch.manual_seed(0)
    world = World(1, 1, 8, layout=AGENT_ROWS, sampler="episode", slice_len=2, batch_size=8000)
    world.write([[None, "terminated", *[None] * 5, "terminated"]])
    starts = places(world.buffer.sample())[:, 0, 1]
    assert starts.unique().tolist() == [0, 2, 3, 4, 5, 6]
    assert (starts == 0).sum().item() == pytest.approx(1000, abs=100)


def test_the_end_of_an_episode_that_is_a_step_too_long_is_drawn_often():
    torch.manual_seed(0)
    world = World(1, 1, 26, layout=AGENT_ROWS, sampler="episode", slice_len=25, batch_size=25000)
    world.write([[*[None] * 25, "terminated"]])
    assert world.buffer.sample()["next", "done"].sum().item() == pytest.approx(500, abs=60)


def test_an_agent_that_joins_late_has_its_episodes_drawn():
    world = World(1, 2, 4, layout=AGENT_ROWS, sampler="episode", slice_len=4, batch_size=400)
    world.write([[None, None, None, "terminated"]])
    world.buffer.allocated()["team.mask"][0, :2, 1] = False
    assert world.buffer.sample()["team", "agent_index"].unique().tolist() == [0, 1]


def test_an_epoch_of_slices_has_each_new_row_once():
    world = World(2, 1, 20, layout=AGENT_ROWS, sampler="slice", slice_len=3, batch_size=3)
    world.write([[None] * 2] * 2)
    world.write([[None, "truncated", None, None, None, None], [None] * 6])
    seen = [places(each)[each["valid"]] for each in world.buffer.epoch()]
    slices = sorted((each[0, 0].item(), each[:, 1].tolist()) for each in seen)
    assert slices == [(0, [2, 3]), (0, [4, 5, 6]), (0, [7]), (1, [2, 3, 4]), (1, [5, 6, 7])]


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
@pytest.mark.parametrize(
    ("ending", "targets"), [("terminated", [3, 2, 1]), ("truncated", [103, 102, 101])]
)
def test_n_step_targets_stop_at_the_episodes_end(layout, ending, targets):
    world = World(1, 1, 9, layout=layout, n_step=3, gamma=1.0)
    world.write([[None, None, ending] * 2])
    world.buffer.allocated()["next.team.reward"][:] = 1
    after = world.buffer[:]["next", "team"]
    assert (after["reward"] + 100 * ~after["terminated"]).flatten().tolist() == targets * 2


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
def test_a_large_error_under_the_group_dominates_the_samples(layout):
    world = World(
        2, 2, 10, layout=layout, sampler="prioritized", batch_size=500, alpha=1.0, beta=1.0
    )
    world.write([[None] * 10] * 2)
    sample = world.buffer.sample()
    is_odd = (places(sample) == torch.tensor([1, 7, 0])).all(-1)
    world.buffer.update_tensordict_priority(
        sample.set(("team", "td_error"), 1 + 999.0 * is_odd[..., None])
    )
    sample = world.buffer.sample()
    is_odd = (places(sample) == torch.tensor([1, 7, 0])).all(-1).reshape(500, -1).any(1)
    assert is_odd.float().mean() > 0.9
    assert sample["priority_weight"].tolist() == pytest.approx(
        torch.where(is_odd, 0.001, 1).tolist(), rel=1e-3
    )


def test_priorities_are_saved_and_indices_come_before_a_transform(tmp_path):
    first, second = (
        World(
            1,
            1,
            4,
            sampler="prioritized",
            batch_size=6,
            transform=lambda sample: sample.reshape(2, 3),
        )
        for _ in range(2)
    )
    first.buffer.update_priority(first.write([[None] * 4]), torch.tensor([0, 0, 1e9, 0]))
    first.buffer.dumps(tmp_path / "saved")
    second.buffer.loads(tmp_path / "saved")
    sample = second.buffer.sample()
    assert sample["index"].tolist() == places(sample)[..., 0, 1].tolist() == [[2] * 3] * 2


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_the_sum_tree_finds_what_a_running_sum_does(size):
    values = np.arange(size)[::-1] % 3 + (np.arange(size) == 0)
    tree = SumTree(size)
    tree[np.arange(size)] = values
    amounts = np.arange(0, values.sum(), 0.5)
    assert (
        tree.find(amounts).tolist() == np.searchsorted(values.cumsum(), amounts, "right").tolist()
    )
    assert tree[tree.find(np.array([tree.total]))] > 0


def test_disk_storage_leaves_no_file_and_says_when_it_has_no_room():
    world = World(1, 1, 4, storage="disk", scratch_dir=".")
    world.write([[None, "truncated"]])
    assert world.buffer.allocated()["team.observation"].untyped_storage().filename
    assert list(Path().iterdir()) == []
    with pytest.raises(Fault, match="cannot put"):
        World(1, 1, 2**50, storage="disk", scratch_dir=".")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"gamma": 9.9}, "from 0 to 1"),
        ({"gamma": {"other": 0.9}}, "for `team.reward`"),
        ({"n_step": 3}, "needs `gamma`"),
        ({"sampler": "slice", "slice_len": -2}, "1 or more"),
        ({"sampler": "slice", "slice_len": 3, "batch_size": 4}, "whole slices"),
        ({"sampler": "prioritised"}, "`prioritized`"),
        ({"alpha": -1}, "0 or more"),
    ],
)
def test_wrong_options_are_refused(options, text):
    with pytest.raises(Fault, match=text):
        World(1, 1, 4, **options)


class AgainstAList(RuleBasedStateMachine):
    @initialize(
        envs=st.integers(1, 2),
        agents=st.integers(1, 2),
        steps=st.integers(1, 6),
        layout=st.sampled_from([TEAM_ROWS, AGENT_ROWS]),
        sampler=st.sampled_from(["uniform", "prioritized", "slice"]),
        length=st.integers(1, 3),
        n_step=st.integers(1, 3),
        storage=st.sampled_from(["memory", "disk"]),
    )
    def make(self, envs, agents, steps, length, **options):
        torch.manual_seed(0)
        self.length = length if options["sampler"] == "slice" else None
        self.options = options
        self.world = World(
            envs, agents, steps, slice_len=self.length, batch_size=12, gamma=0.5, **options
        )

    @rule(data=st.data())
    def write(self, data):
        world, flags = self.world, st.sampled_from(["terminated", "truncated"])
        event = st.one_of(
            st.none(), st.none(), flags, st.tuples(flags, st.integers(0, world.agents - 1))
        )
        steps = data.draw(st.integers(1, world.capacity))
        world.write(
            [data.draw(st.lists(event, min_size=steps, max_size=steps)) for _ in world.lists]
        )
        held = torch.stack([torch.stack(own[-world.capacity :]) for own in world.lists])
        assert (world.buffer.contents() == held).all()

    @precondition(lambda self: self.world.lists[0])
    @rule()
    def sample(self):
        sample = self.world.buffer.sample()
        if self.length:
            assert sample.batch_size == (12 // self.length, self.length)
            for each in sample:
                self._check_slice(each)
            sample = sample[sample["valid"]]
        else:
            assert sample["team", "mask"].reshape(12, -1).any(1).all()
        for row in sample:
            self._check_row(row)
        if self.options["sampler"] == "prioritized":
            self.world.buffer.update_priority(sample["index"], torch.rand(12))

    def _check_slice(self, rows):
        count = int(rows["valid"].sum())
        assert rows["valid"][:count].all()
        assert rows["team", "mask"][:count].any()
        assert not rows["team", "mask"][count:].any()
        seen = places(rows[:count]).reshape(count, -1, 3)
        env, first, _ = seen[0, 0].tolist()
        assert (seen.diff(dim=0) == torch.tensor([0, 1, 0])).all()
        assert all(self.world.goes_on(env, first + i) for i in range(count - 1))
        can_grow = self.world.goes_on(env, first - 1) or self.world.goes_on(env, first + count - 1)
        assert count == self.length or not can_grow

    def _check_row(self, row):
        own, after = row["team"].reshape(-1), row["next", "team"].reshape(-1)
        env, first, _ = own["observation"][0].long().tolist()
        agents, steps = own["observation"][:, 2].long(), self.world.lists[env]
        assert self.world.is_held(env, first)
        assert torch.equal(own["mask"], steps[first]["team", "mask"][agents])
        last = first
        while last + 1 < first + self.options["n_step"] and self.world.goes_on(env, last):
            if steps[last]["next", "team", "truncated"][agents].any():
                break
            last += 1
        assert torch.equal(after["observation"], steps[last]["next", "team", "observation"][agents])
        for place, agent in enumerate(agents):
            total = 0
            for taken, step in enumerate(steps[first : last + 1]):
                outcome = step["next", "team"][agent]
                total += 0.5**taken * outcome["reward"].item()
                if outcome["done"]:
                    break
            assert (after["reward"][place], own["steps_to_next_obs"][place]) == (total, taken + 1)
            assert after["terminated"][place] == outcome["terminated"]


TestAgainstAList = AgainstAList.TestCase
TestAgainstAList.settings = settings(
    max_examples=60, stateful_step_count=8, derandomize=True, deadline=None, database=None
)
