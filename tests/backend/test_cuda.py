"""Where tensors are, and when the host waits for them, on a pretend CUDA device."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

import pinned
import shapewright
from experiments import (
    checked,
    clock,
    discrete,
    only,
    plan_of,
    training,
    two_groups,
    untimed,
    written,
)
from generator import Generator
from pretend_cuda import pretend_cuda
from shapewright import Fault, ShapeSafeBuffer
from shapewright.acting.batch import BatchMemory, BatchWriter
from shapewright.backend import checkpoints, devices
from shapewright.backend.tensors import cloned, leaves
from shapewright.learning.learner import weights_of
from shapewright.shapes.batches import with_next
from soundness import same_on_a_gpu

pytestmark = pytest.mark.trains
PINS = json.loads(pinned.METRICS.read_text())["trained"]
GPU = torch.device("cuda:0")
SMALL = "collector={num_envs:2,frames_per_batch:8,total_frames:16,workers:0} buffer.batch_size=8"
REPLAY = "algorithm={warmup_frames:0,updates:3}"


@pytest.fixture
def cuda():
    with pretend_cuda(gpus=2) as mode:
        yield mode


@pytest.mark.parametrize("name", pinned.RUNS)
def test_a_run_learns_what_it_does_on_the_cpu(name, cuda):
    pinned.copy_stored()
    metrics = untimed(shapewright.run(*pinned.RUNS[name].split(), "device=cuda:1").metrics)
    assert metrics == [pytest.approx(each, rel=1e-5, abs=1e-5) for each in PINS[name]]
    assert cuda.count("upload")


def test_a_minibatch_of_the_dead_is_skipped_as_on_the_cpu():
    config = two_groups(discrete(3), discrete(3), steps=8, buffer={"batch_size": 2})
    config["env"]["args"] |= {"length": 8, "dies": {"2": 1}}
    found = []
    for device in ("cpu", "cuda"):
        with pretend_cuda(), training(config, f"device={device}") as run:
            found.append((untimed(run.train()), run.learners["blues"].optimiser.state_dict()))
    (metrics, optimiser), (on_gpu, its_optimiser) = found
    assert on_gpu == [pytest.approx(each) for each in metrics]
    torch.testing.assert_close(its_optimiser["state"], optimiser["state"])
    assert optimiser["state"][0]["step"] < 8 * run.learners["blues"].epochs


@pytest.mark.parametrize(
    "words",
    [
        "env=kaz transforms=[{type:normalize}] env.compiled=false",
        "env=simple_spread algorithm=happo",
        f"env=simple_spread algorithm=qmix model=gru {REPLAY} buffer.slice_len=4",
        f"env=simple_spread algorithm=masac {REPLAY}",
        "env=navigation algorithm=mappo model=attention",
        "env=navigation algorithm=ippo model=gru transforms=[{type:step_limit,steps:30}]",
        f"env=navigation algorithm=masac {REPLAY}",
        f"env=navigation algorithm=maddpg {REPLAY} buffer.n_step=2",
    ],
)
def test_a_step_waits_once_and_an_update_never(words, cuda):
    def events_of(call):
        cuda.events.clear()
        call()
        return [cuda.count(kind) for kind in ("upload", "download", "wait")]

    with training(None, *words.split(), *SMALL.split(), "device=cuda", "eval.episodes=0") as run:
        next(run.train())
        collector, specs = run.source.collector, run.learners.plan.specs("collector")
        batch = BatchWriter(BatchMemory(specs), 4, run.trace, collector.env.device)
        collect = partial(collector.rollout.collect, batch, run.source.stopwatch, lambda: None)
        uploads, _, waits = events_of(collect)
        assert (bool(uploads), waits) == (run.source.batch.device != GPU, 4)
        (learner,) = run.learners.values()
        *_, waits = events_of(run._learn)
        assert waits <= 5  # for the metrics and the checks
        learner.epochs = learner.updates = 9
        assert events_of(run._learn)[-1] == waits


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.ones(2).add_(x[0]),
        lambda x: x + torch.ones(2, device="cuda:1"),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.nn.Linear(2, 2)(x),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.numpy(),
        lambda x: x.to("cuda:2"),
    ],
)
def test_the_pretend_device_raises_where_cuda_does(fault, cuda):
    with pytest.raises((RuntimeError, TypeError), match=r"device|cuda"):
        fault(torch.ones(2, device=GPU))


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x[torch.tensor([0])],
        lambda x: x.nonzero(),
        lambda x: x.cpu(),
        lambda x: x.new_tensor([1]),
        lambda x: torch.ones(2).to(GPU, non_blocking=True),
    ],
)
def test_the_pretend_device_notes_a_wait(wait, cuda):
    wait(torch.ones(2, device=GPU))
    assert [kind for kind, _ in cuda.events.elements()].count("wait") == 1


def test_any_tensors_cross_unchanged_with_one_wait(cuda):
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "number": torch.tensor(0.1, dtype=torch.float64),
        "turned": torch.arange(6).view(2, 3).T,
        "nothing": torch.zeros(0, 3),
    }
    there = {key: devices.to_device(tensor, GPU) for key, tensor in tensors.items()}
    assert {each.device for each in there.values()} == {GPU}
    torch.testing.assert_close(devices.downloaded(there), tensors, rtol=0, atol=0)
    assert [cuda.count(kind) for kind in ("upload", "download", "wait")] == [4, 4, 1]


def test_a_loss_that_is_not_finite_changes_no_weight_and_is_named(cuda):
    with training(clock(), "device=cuda") as run:
        learner = run.learners["team"]
        before, learner.critic_coeff = cloned(weights_of(learner.actor)), torch.nan
        with pytest.raises(Fault) as stop:
            next(run.train())
    assert "`team/loss_critic` is nan" in only(stop.value).message
    assert all(map(torch.equal, weights_of(learner.actor).values(), before.values()))


@pytest.mark.parametrize("env", ["simple_spread", "navigation"])
def test_a_policy_that_is_not_finite_is_blamed_and_not_the_env(env, cuda):
    with training(None, f"env={env}", *SMALL.split(), "device=cuda") as run:
        next(iter(weights_of(run.learners["agents"].actor).values())).fill_(torch.nan)
        with pytest.raises(Fault) as stop:
            run.source.collector.collect()
    assert "the policy of `agents` gives numbers that are not finite" in only(stop.value).message


def test_a_cuda_run_evaluates_and_resumes_on_a_machine_without_one():
    words = f"env=navigation algorithm=masac {REPLAY} {SMALL} eval={{episodes:1,max_steps:3}}"
    with pretend_cuda(gpus=2):
        run = shapewright.run(*words.split(), "logger=none", "device=cuda:1")
    path, _ = checkpoints.newest(run.folder / "checkpoints", print)
    assert b"cuda:1" in Path(path).read_bytes()
    with pretend_cuda(gpus=0):
        with pytest.warns(match="has no `cuda:1`, so `cpu` takes its place"):
            score = shapewright.evaluate(run.folder)["eval/agents/return"]
        assert score == pytest.approx(run.metrics[-1]["eval/agents/return"])
        for frames in (24, 32):
            with pytest.warns() as warned:
                longer = shapewright.resume(run.folder, f"collector.total_frames={frames}")
            assert any("has no `cuda:1`" in str(each.message) for each in warned)
            assert longer.metrics[-1]["frames"] == frames


@pytest.mark.parametrize(
    ("command", "more"),
    [(shapewright.evaluate, []), (shapewright.resume, ["collector.total_frames=999"])],
)
def test_a_stored_run_is_refused_another_device_that_is_missing(command, more):
    run = shapewright.run(written(clock()), "device=cpu")
    stored = (run.folder / "config.yaml").read_text()
    with pretend_cuda(gpus=0), pytest.raises(Fault) as stop:
        command(run.folder, "device=cuda", *more)
    assert "finds no CUDA device" in only(stop.value).message
    assert (run.folder / "config.yaml").read_text() == stored


@pytest.mark.parametrize(("gpus", "said"), [(0, "no CUDA device"), (2, "only 2, from `cuda:0` on")])
def test_a_new_run_needs_the_device_that_it_names(gpus, said):
    with pretend_cuda(gpus), pytest.raises(Fault) as stop:
        shapewright.run(written(clock()), "device=cuda:2")
    assert said in only(stop.value).message


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "cpu:0", "0"])
def test_check_refuses_other_names_of_devices(name):
    assert only(checked(clock(), f"device='{name}'")).key == "device"


@pytest.mark.parametrize(
    ("wanted", "due"), [("auto", [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:1", [1, 1, 1])]
)
def test_a_machines_processes_take_its_gpus_in_turn(wanted, due, cuda, monkeypatch):
    monkeypatch.setattr(devices, "world_size", lambda: 3)
    monkeypatch.setattr(devices, "local_rank", iter(range(3)).__next__)
    assert [devices.device_of(wanted).index for _ in range(3)] == due


def test_a_buffer_is_checked_against_the_memory_that_holds_it():
    words = ["env=navigation", "algorithm=masac", "buffer.capacity=1e12"]
    assert [each.key for each in checked(None, *words, "device=cpu").diagnostics] == [
        "buffer.capacity"
    ]
    assert not checked(None, *words, "device=cuda").diagnostics
    with pretend_cuda(memory=2**20), pytest.raises(Fault) as stop:
        shapewright.run(*words[:2], "buffer.capacity=1e5", "device=cuda", "logger=none")
    assert "more, but `cuda:0` has" in only(stop.value).message


@pytest.mark.parametrize("place", [{"storage_device": "cuda:1"}, {"device": "cuda:1"}])
def test_a_buffer_takes_devices_as_strings_and_draws_only_the_living(place, cuda):
    config = clock(steps=8, dies={"0": 1})
    with training(config, "device=cpu") as run:
        batch = run.source.collector.collect()
    specs = with_next(plan_of(config).specs("env"))
    batch = batch.select(*(tuple(key.split(".")) for key in specs))
    buffer = ShapeSafeBuffer(specs, layout=["env", "time", "agent"], capacity=16, **place)
    buffer.extend(batch)
    sample = buffer.sample(64)
    assert {str(each.device) for each in leaves(sample).values()} == {"cuda:1"}
    assert sample["team", "mask"].all()
    assert not batch["team", "mask"].all()
    assert (buffer.contents().cpu() == batch).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_config_learns_what_it_does_on_the_cpu(seed):
    same_on_a_gpu(Generator(seed).case())
