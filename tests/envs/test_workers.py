"""Worker processes change no result, and leave nothing behind."""

import multiprocessing
import os
import signal
import sys
import types
from pathlib import Path

import psutil
import pytest

import shapewright
import toy_envs
from experiments import (
    checked,
    clock,
    lines,
    only,
    plan_of,
    run_and_compare,
    training,
    untimed,
    written,
)
from processes import iterations_of, started, status_of, wait_until
from shapewright import Fault
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.envs.workers import WorkerVectorEnv
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink

LONG = "collector.total_frames=100000"


def toy(name, envs=3, **args):
    config = clock(envs=envs, **args)
    config["env"]["target"] = f"toy_envs.{name}"
    return config


def workers_of(pid=None):
    found = [each for each in psutil.Process(pid).children() if each.status() != "zombie"]
    return [each for each in found if "envs.worker" in " ".join(each.cmdline())]


def is_gone(process):
    try:
        return process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True


@pytest.mark.trains
@pytest.mark.parametrize(
    ("config", "overrides", "counts"),
    [
        (toy("Gambler", dies={"0": 1}), "", (1, 2, 3)),
        (toy("Gambler", with_torch=True), "", (2,)),
        (None, "env=kaz agents.knights=1 env.args.max_cycles=7 env.compiled=false", (2,)),
        (None, "env=connect_four collector.total_frames=120", (2,)),
    ],
    ids=["global generators", "torch's too", "kaz", "turns"],
)
def test_results_do_not_depend_on_the_number_of_workers(config, overrides, counts):
    def metrics(workers):
        sizes = f"collector={{num_envs:3,frames_per_batch:15,total_frames:45,workers:{workers}}}"
        plan = checked(config, sizes, "eval.episodes=0", *overrides.split()).plan
        run, found = run_and_compare(plan)
        assert isinstance(run.source.collector.env, WorkerVectorEnv) == bool(workers)
        return untimed(found)

    alone = metrics(0)
    assert any(name.endswith("/return") for each in alone for name in each)
    assert all(metrics(count) == alone for count in counts)
    assert not workers_of()


@pytest.mark.trains
def test_envs_that_draw_from_the_global_generators_differ_from_each_other():
    with training(toy("Gambler")) as run:
        assert (
            len(set(run.source.collector.collect()["team", "observation"][:, 0, 0, 0].tolist()))
            == 3
        )


@pytest.mark.trains
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "the worker of env 0 raised ZeroDivisionError: the env's own bug"),
        ("dies", "the worker of env 0 was ended by SIGKILL"),
        ("hangs", "the worker of env 0 gave no answer in 2 s"),
    ],
)
def test_a_worker_that_fails_ends_the_run_with_a_message_and_a_checkpoint(how, message):
    words = [written(toy("Fragile", fails_at=8, how=how)), "collector.total_frames=30"]
    words += ["collector.timeout=2"] * (how == "hangs")
    with pytest.raises(Fault) as stop:
        shapewright.run(*words, "collector.workers=2", "hydra.run.dir=out")
    assert (only(stop.value).code, only(stop.value).message) == ("S511", message)
    assert ("toy_envs.py" in str(stop.value)) == (how == "raises")
    assert not workers_of()
    assert [path.name for path in Path("out/checkpoints").iterdir()] == ["000000015.pt"]
    assert len(shapewright.resume("out", "collector.workers=0").metrics) == 2


@pytest.mark.trains
def test_a_wrong_value_gets_the_same_message_and_trace_from_a_worker():
    def failure(workers):
        file = written(toy("Liar", lie="wider", at=2))
        with pytest.raises(Fault) as stop:
            shapewright.run(file, f"collector.workers={workers}", f"hydra.run.dir={workers}")
        return str(stop.value), lines(f"{workers}/trace.jsonl")

    assert failure(2) == failure(0)


@pytest.mark.trains
def test_when_the_parent_is_killed_even_a_hanging_worker_goes():
    file = written(toy("Fragile", fails_at=3, how="hangs"))
    with started(file, "collector.workers=2") as process:
        wait_until(lambda: len(list(Path().glob("hung-*"))) == 2)
        workers = workers_of(process.pid)
        shared = [
            m.path for m in workers[0].memory_maps() if m.path.startswith("/memfd:shapewright")
        ]
    try:
        wait_until(lambda: all(map(is_gone, workers)))
    finally:
        for each in workers:
            if not is_gone(each):
                each.kill()
    assert len(workers) == 2
    assert shared, "the shared memory has no name, so none can be left"


@pytest.mark.trains
def test_a_signal_to_every_process_still_saves():
    with started(written(clock()), LONG, "collector.workers=2", "hydra.run.dir=out") as process:
        wait_until(lambda: iterations_of("out"))
        for pid in [*(each.pid for each in workers_of(process.pid)), process.pid]:
            os.kill(pid, signal.SIGTERM)
        assert status_of(process) == 143
    assert any(Path("out/checkpoints").glob("*.pt"))


@pytest.mark.trains
def test_they_start_from_a_spawned_daemon():
    words = (written(clock()), "collector.workers=2", "hydra.run.dir=out")
    process = multiprocessing.get_context("spawn").Process(
        target=shapewright.run, args=words, daemon=True
    )
    process.start()
    assert status_of(process) == 0
    assert iterations_of("out") == 1


@pytest.mark.trains
@pytest.mark.parametrize(
    ("cores", "overrides", "count"), [(8, [LONG], 3), (2, [LONG], 2), (1, [LONG], 0), (8, [], 0)]
)
def test_auto_follows_the_cores_the_envs_and_the_length(monkeypatch, cores, overrides, count):
    monkeypatch.setattr("shapewright.machine.cores", lambda: cores)
    with training(clock(envs=3), *overrides):
        assert len(workers_of()) == count


@pytest.mark.trains
@pytest.mark.parametrize(("steps", "count"), [(990, 0), (1000, 2)])
def test_auto_counts_the_steps_of_an_env_on_several_processes_too(monkeypatch, steps, count):
    monkeypatch.setattr("shapewright.machine.cores", lambda: 2)
    plan = plan_of(clock(envs=4), f"collector.total_frames={4 * steps}", "distributed.processes=2")
    with Trainer(plan.per_process(), Sink()):
        assert len(workers_of()) == count


@pytest.mark.trains
def test_auto_keeps_an_env_that_only_this_process_knows(monkeypatch):
    monkeypatch.setattr("shapewright.machine.cores", lambda: 2)
    monkeypatch.setitem(sys.modules, "notebook_cell", types.SimpleNamespace(Mine=toy_envs.Clock))
    words = [LONG, "env.target=notebook_cell.Mine"]
    with training(clock(), *words) as run:
        assert isinstance(run.source.collector.env, LocalVectorEnv)
    with (
        pytest.raises(Fault, match="cannot be imported"),
        training(clock(), *words, "collector.workers=2"),
    ):
        pass


@pytest.mark.parametrize("words", ["env=navigation collector.workers=2", "collector.workers=65"])
def test_workers_that_would_idle_bring_a_warning(words):
    assert only(checked(None, *words.split())).code == "S403"
