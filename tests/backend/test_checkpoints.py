"""What a checkpoint holds, and what is done with one that is not whole."""

import os
from pathlib import Path

import pytest
import torch

from datasets import batch, offline, saved
from experiments import box, clock, discrete, echo, only, plan_of, untimed
from shapewright import Fault
from shapewright.backend import checkpoints, randomness
from shapewright.backend.tensors import leaves
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink
from shapewright.tracking.run_files import list_checkpoints

CHOICE = {"observation": box(3), "action": discrete(3)}
NUMBERS = {"observation": box(3), "action": box(2, low=-1, high=1)}
REPLAY = "algorithm.warmup_frames=0 algorithm.updates=3 buffer.batch_size=4"
FOLDER = Path("checkpoints")


def through_a_file(run):
    checkpoints.save(FOLDER, run.learners.progress.frames, run.state_dict(), keep=2)
    return checkpoints.newest(FOLDER, pytest.fail)[1]


def next_update(run):
    """Its metrics and the state after it. Draws come from where the generators stand."""
    metrics = run.learners["team"].learn(run.source.samplers["team"])
    return metrics, run.learners["team"].state_dict()


def assert_same(first, second):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, torch.Tensor):
        assert torch.equal(first, second)
    else:
        assert first == second


@pytest.mark.trains
@pytest.mark.parametrize(
    ("specs", "overrides"),
    [
        (CHOICE, "algorithm=ippo algorithm.anneal_lr=true"),
        (NUMBERS, "algorithm=mappo algorithm.share_parameters=false"),
        (CHOICE, "algorithm=ippo model=gru"),
        (CHOICE, f"algorithm=iql {REPLAY} buffer.sampler=prioritized buffer.n_step=2"),
        (CHOICE, f"algorithm=qmix {REPLAY} buffer.capacity=14 buffer.slice_len=2"),
        (CHOICE, f"algorithm=isac {REPLAY} buffer=agent_rows buffer.storage=disk"),
        (NUMBERS, f"algorithm=maddpg {REPLAY}"),
        (NUMBERS, f"algorithm=masac {REPLAY}"),
    ],
)
def test_a_restored_learner_makes_the_same_update(specs, overrides):
    plan = plan_of(echo(specs), "collector.total_frames=40", *overrides.split())
    with Trainer(plan, Sink()) as first:
        iterations = first.train()
        next(iterations), next(iterations)
        state = through_a_file(first)
        expected = next_update(first)
    with Trainer(plan, Sink(), saved=state) as second:
        if "ppo" in overrides:  # it never reads a batch again, so none is saved
            with randomness.isolated():
                second.source.buffers[0].restore(first.source.buffers[0].snapshot(steps=True))
        assert_same(
            leaves(first.source.buffers[0].contents()), leaves(second.source.buffers[0].contents())
        )
        found = next_update(second)
    assert any(name.startswith("loss_") for name in found[0])
    expected[0].pop("explained_variance", None)  # it describes the batch that `first` collected
    assert found[0] == expected[0]
    assert_same(found[1], expected[1])


@pytest.mark.trains
@pytest.mark.parametrize("algorithm", ["bc", "crr", "cql"])
def test_offline_a_restored_run_is_the_run_that_was_never_stopped(algorithm):
    saved(*[batch(4, eps_id=[n] * 4, rewards=[n] * 4) for n in range(10)])
    config = offline(algorithm=algorithm, updates=6, log_every=2)
    plan = plan_of(config, "buffer.sampler=prioritized")
    with Trainer(plan, Sink()) as first:
        iterations = first.train()
        next(iterations)
        state = through_a_file(first)
        expected = list(iterations)
    with Trainer(plan, Sink(), saved=state) as second:
        assert untimed(second.train()) == untimed(expected)


@pytest.mark.trains
def test_a_normaliser_goes_on_from_its_statistics():
    plan = plan_of(clock(), "transforms=[{type:normalize}]", "collector.total_frames=20")
    with Trainer(plan, Sink()) as first:
        next(first.train())
        state = through_a_file(first)
    with Trainer(plan, Sink(), saved=state) as second:
        after = second.source.collector.transforms.statistics()["transforms.0"]
    # Two agents in two envs have each seen six steps, and now the reset of a new episode.
    before = first.learners.statistics["transforms.0"]
    assert [[each[k].item() for k in each if "count" in k] for each in (before, after)] == [
        [24],
        [28],
    ]


def two_checkpoints():
    for frames in (1, 2, 3):
        checkpoints.save(FOLDER, frames, {"weights": torch.full([999], float(frames))}, keep=2)
    assert [path.stem for path in list_checkpoints(FOLDER)] == ["000000002", "000000003"]
    return list_checkpoints(FOLDER)


def flipped(data):
    place = data.index(torch.full([9], 3.0).numpy().tobytes())
    return data[:place] + b"\1" + data[place + 1 :]


@pytest.mark.parametrize("harm", [flipped, lambda data: data[:-100], lambda data: b""])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(harm):
    older, newer = two_checkpoints()
    newer.write_bytes(harm(newer.read_bytes()))
    warnings = []
    path, state = checkpoints.newest(FOLDER, warnings.append)
    assert (path, state["weights"][0]) == (older, 2)
    assert [f"`{newer}` is damaged" in each.message for each in warnings] == [True]
    older.write_bytes(b"")
    with pytest.raises(Fault, match="is damaged"):
        checkpoints.newest(FOLDER, pytest.fail)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_spares_the_checkpoints_that_there_are(monkeypatch):
    before, opening = two_checkpoints(), Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *mode: opening(Path("/dev/full") if "partial" in path.name else path, *mode),
    )
    with pytest.raises(Fault) as stop:
        checkpoints.save(FOLDER, 4, {"weights": torch.zeros(99999)}, keep=2)
    assert only(stop.value).message.endswith("cannot be written: No space left on device")
    assert only(stop.value).notes == ("`000000003.pt` is intact, and `resume` will use it",)
    assert sorted(FOLDER.iterdir()) == before


def test_no_pickled_code_is_run():
    class Call:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save({"format_version": 1, "team": Call()}, "1.pt")
    with pytest.raises(Fault, match="more than tensors and plain data"):
        checkpoints.read(Path("1.pt"))
    assert not Path("made").exists()


def test_a_later_format_is_refused_and_not_passed_over():
    _, newer = two_checkpoints()
    torch.save({"format_version": 99}, newer)
    with pytest.raises(Fault, match="is of format 99"):
        checkpoints.newest(FOLDER, pytest.fail)
