import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

from shapewright import Fault, ShapeSafeBuffer
from shapewright.shapes import AGENT, ENV, Axis, Spec
from shapewright.shapes.batches import with_next

TEAM_ROWS, AGENT_ROWS = ["env", "time"], ["env", "time", "agent"]


def buffer_for(envs, agents, steps, layout=AGENT_ROWS, **options):
    env, agent = Axis(ENV, envs), Axis(AGENT, agents)
    specs = {
        "team.observation": Spec("continuous", "float32", (Axis("place", 3),), (env, agent)),
        "team.mask": Spec("binary", "bool", (), (env, agent)),
        "state": Spec("continuous", "float32", (Axis("place", 2),), (env,)),
        "next.team.reward": Spec.number(env, agent),
        "next.done": Spec.flag(env),
    }
    return ShapeSafeBuffer(with_next(specs), layout=layout, capacity=envs * steps, **options)


def batch_of(envs, steps, agents, start=0, done=None):
    """An observation is `[env, step, agent]`. One that ends an episode has half a step more."""
    grid = torch.meshgrid(*map(torch.arange, (envs, steps, agents)), indexing="ij")
    now = torch.stack(grid, -1).float() + torch.tensor([0, start, 0])
    done = torch.zeros(envs, steps, dtype=torch.bool) if done is None else done
    then = now.clone()
    then[..., 1] += torch.where(done, 0.5, 1.0)[..., None]

    def moment(observation):
        team = {
            "observation": observation,
            "mask": torch.ones(envs, steps, agents, dtype=torch.bool),
        }
        return {"team": TensorDict(team, [envs, steps, agents]), "state": observation[:, :, 0, :2]}

    batch = TensorDict(
        {**moment(now), "next": {**moment(then), "done": done[..., None]}}, [envs, steps]
    )
    return batch.set(("next", "team", "reward"), now.sum(-1, keepdim=True))


@pytest.mark.parametrize("layout", [TEAM_ROWS, AGENT_ROWS])
@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("envs", [1, 3])
def test_axes_survive_sizes_of_one_and_sizes_that_coincide(envs, steps, agents, layout):
    buffer = buffer_for(envs, agents, 2 * steps, layout, batch_size=3)
    batch = batch_of(envs, steps, agents)
    buffer.extend(batch)

    agent_axis = (agents,) if layout == TEAM_ROWS else ()
    sample = buffer.sample()
    assert len(buffer) == envs * steps * (1 if agent_axis else agents)
    assert sample.batch_size == (3,)
    assert sample["team"].batch_size == (3, *agent_axis)
    assert sample["team", "observation"].shape == (3, *agent_axis, 3)
    assert sample["next", "team", "reward"].shape == (3, *agent_axis, 1)
    assert sample["state"].shape == (3, 2)
    assert (buffer.contents() == batch).all()


def test_it_grows_along_time_and_not_along_the_agents():
    buffer = buffer_for(4, 3, 100)
    buffer.extend(batch_of(4, 8, 3))
    buffer.extend(batch_of(4, 8, 3, start=8))
    assert buffer.shape == (4, 16, 3)
    assert (buffer.contents() == batch_of(4, 16, 3)).all()


def test_capacity_counts_frames_and_batch_size_counts_rows():
    buffer = buffer_for(4, 1, 25, TEAM_ROWS, batch_size=5)
    for write in range(30):
        buffer.extend(batch_of(4, 10, 1, start=10 * write))
    assert len(buffer) == 100
    assert buffer.sample().batch_size == (5,)
    assert (buffer.contents() == batch_of(4, 25, 1, start=275)).all()


def test_a_write_beyond_the_capacity_is_refused():
    with pytest.raises(Fault, match="capacity of 36 frames cannot hold one write of 40"):
        buffer_for(4, 1, 9).extend(batch_of(4, 10, 1))


def with_key(key, change):
    return lambda batch: batch.set(key, change(batch.get(key)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batch: batch.exclude("state"), "lacks `state`"),
        (lambda batch: batch.exclude(("next", "state")), "lacks `next.state`"),
        (lambda batch: batch.set("more", torch.zeros(2, 4)), "has `more` [2, 4]"),
        (
            with_key(("team", "observation"), lambda old: old[..., :1]),
            "`team.observation` is [2, 4, 1, 1] float32, "
            "but the buffer takes [env=2, time=4, agent=1, place=3] float32",
        ),
        (with_key(("next", "team", "reward"), lambda old: old[..., 0]), "is [2, 4, 1] float32"),
        (with_key(("next", "team", "reward"), torch.Tensor.long), "is [2, 4, 1, 1] int64"),
        (lambda batch: batch.transpose(0, 1), "is [4, 2], but the buffer takes [env=2, time]"),
        (lambda batch: batch["team"], "is [2, 4, 1], but the buffer takes [env=2, time]"),
        (lambda batch: batch.to_dict(), "not a dict"),
    ],
)
@pytest.mark.parametrize("earlier_writes", [0, 1])
def test_a_wrong_write_is_refused_and_changes_nothing(spoil, message, earlier_writes):
    buffer = buffer_for(2, 1, 8)
    for _ in range(earlier_writes):
        buffer.extend(batch_of(2, 4, 1))
    with pytest.raises(Fault) as refusal:
        buffer.extend(spoil(batch_of(2, 4, 1, start=99)))
    assert message in str(refusal.value)
    assert len(buffer) == 8 * earlier_writes
    buffer.extend(batch_of(2, 4, 1, start=4 * earlier_writes))
    assert (buffer.contents() == batch_of(2, 4 + 4 * earlier_writes, 1)).all()


def test_floats_that_are_not_the_planned_bytes_are_refused():
    specs = {"pixels": Spec("continuous", "float32", batch=(Axis(ENV, 1),), byte_scale=255)}
    buffer = ShapeSafeBuffer(specs, capacity=4)
    with pytest.raises(Fault, match="planned as bytes"):
        buffer.extend(TensorDict(pixels=torch.tensor([[1.0, 1.5]]), batch_size=[1, 2]))
    assert len(buffer) == 0


def test_a_row_of_one_agent_has_its_own_values_and_the_shared_ones():
    buffer = buffer_for(3, 3, 3, batch_size=200)
    buffer.extend(batch_of(3, 3, 3))
    sample = buffer.sample()
    observation = sample["team", "observation"]
    assert len(observation.unique(dim=0)) == 27
    assert torch.equal(observation[:, 2].long(), sample["team", "agent_index"])
    assert torch.equal(observation[:, :2], sample["state"])
    assert torch.equal(observation + torch.tensor([0, 1, 0]), sample["next", "team", "observation"])


def test_an_observation_is_stored_once():
    buffer = buffer_for(2, 3, 1000)
    at_first = buffer.bytes
    for write in range(30):
        buffer.extend(batch_of(2, 100, 3, start=100 * write))
    frame = 3 * (3 * 4 + 1 + 4) + 2 * 4 + 1 + 2 * 8
    last_seen = 3 * (3 * 4 + 1) + 2 * 4
    assert buffer.bytes == at_first == 2000 * frame + 2 * last_seen


@pytest.mark.parametrize("living", [1, 150])
def test_dead_rows_are_never_drawn(living):
    buffer, batch = buffer_for(1, 2, 100, batch_size=64), batch_of(1, 100, 2)
    batch["team", "mask"] = (torch.arange(200) < living).view(1, 100, 2)
    buffer.extend(batch)
    assert buffer.sample()["team", "mask"].all()
    epoch = torch.cat(list(buffer.epoch()))
    assert epoch["team", "mask"].all()
    assert len(epoch["team", "observation"].unique(dim=0)) == living


def test_an_epoch_covers_the_newest_write_in_samples_of_one_size():
    buffer = buffer_for(2, 1, 20, batch_size=4)
    buffer.extend(batch_of(2, 5, 1))
    buffer.extend(batch_of(2, 5, 1, start=5))
    samples = list(buffer.epoch())
    assert [len(sample) for sample in samples] == [4, 4, 4]
    seen = torch.cat(samples)["state"].unique(dim=0).tolist()
    assert seen == [[env, step] for env in range(2) for step in range(5, 10)]


def test_a_saved_buffer_goes_on_where_it_was(tmp_path):
    done = torch.tensor([[False, True, False]] * 2)
    first, second = buffer_for(2, 2, 5), buffer_for(2, 2, 5)
    first.extend(batch_of(2, 3, 2, done=done))
    first.dumps(tmp_path / "saved")
    second.loads(tmp_path / "saved")
    for buffer in (first, second):
        buffer.extend(batch_of(2, 3, 2, start=3))
    assert (first.contents() == second.contents()).all()
    with pytest.raises(ValueError, match="the state holds"):
        buffer_for(2, 1, 5).loads(tmp_path / "saved")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 6), st.data())
def test_it_holds_what_a_list_would_across_seams_episodes_and_gaps(envs, agents, capacity, data):
    buffer = buffer_for(envs, agents, capacity)
    written, start = [], 0
    for _ in range(data.draw(st.integers(1, 6))):
        steps = data.draw(st.integers(1, capacity))
        flags = st.lists(st.booleans(), min_size=envs * steps, max_size=envs * steps)
        start += data.draw(st.sampled_from([0, 0, 7]))
        batch = batch_of(
            envs, steps, agents, start, torch.tensor(data.draw(flags)).view(envs, steps)
        )
        start += steps
        buffer.extend(batch)
        written.append(batch)
        expected = torch.cat(written, 1)[:, -capacity:]
        assert (buffer.contents() == expected).all()

        ring = buffer.storage.ring
        episodes = ring.episode[ring.frames(expected.shape[1]).T]
        goes_on = (expected["next", "state"][:, :-1] == expected["state"][:, 1:]).all(-1)
        assert torch.equal(episodes[:, :-1] == episodes[:, 1:], goes_on)
        assert len(episodes.unique()) == envs + (~goes_on).sum()
