"""A run keeps what it has learnt, and its secrets, however it ends."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch

import shapewright
from acting import rollout_of
from datasets import recorded
from experiments import box, clock, contents, discrete, echo, lines, only, untimed, written
from processes import started, status_of, wait_until
from shapewright import Fault
from shapewright.runs.trained import PolicySource
from shapewright.tracking.run_files import list_checkpoints

pytestmark = pytest.mark.trains

OUT = "hydra.run.dir=out"
SECRET = "s3cr3t/+key"


def counter(target, **args):
    return {
        "agents": {"agent": 1},
        "env": {"library": "gymnasium", "target": f"habit_envs.{target}", "args": args},
        "specs": {"agent": {"observation": box(2), "action": discrete(3)}},
        "collector": {"num_envs": 1, "frames_per_batch": 4, "total_frames": 12, "workers": 0},
        "logger": {"mode": "disabled"},
    }


def saved_frames():
    return [int(path.stem) for path in list_checkpoints(Path("out/checkpoints"))]


def files_with(text):
    return [path for path, content in contents("out").items() if text.encode() in content]


@pytest.mark.parametrize(("failure", "status"), [("raises", 1), ("dies", -9), ("hangs", 143)])
def test_a_training_outlives_its_last_evaluation(failure, status):
    file = written(counter("FailsInEvaluation"))
    expected = untimed(shapewright.run(file).metrics)
    written(failure, "failure")
    with started(file, OUT) as process:
        if failure == "hangs":
            wait_until(Path("hung").exists)
            os.kill(process.pid, signal.SIGTERM)
        assert status_of(process) == status
    assert saved_frames() == [12]
    Path("failure").unlink()
    assert untimed(shapewright.resume("out").metrics) == expected
    assert untimed(lines("out/metrics.jsonl")) == expected


def test_the_timeout_holds_in_the_runs_own_process():
    with pytest.raises(Fault) as stop:
        shapewright.run(written(counter("Hangs", at=6)), OUT, "collector.timeout=1")
    assert (only(stop.value).code, saved_frames()) == ("S513", [4])
    assert "habit_envs.py" in only(stop.value).notes[0]


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGHUP, 0), (signal.SIGTERM, 1)])
def test_a_signal_saves_and_stops_a_run_whose_env_hangs(number, workers):
    with started(written(counter("Hangs", at=6)), OUT, f"collector.workers={workers}") as process:
        wait_until(Path("hung").exists)
        os.kill(process.pid, number)
        assert status_of(process) == 128 + number
    assert saved_frames() == [4]
    assert json.loads(Path("out/outcome.json").read_text())["status"] == "stopped"


@pytest.mark.parametrize("epochs", [1, 4])
def test_a_run_that_diverges_leaves_a_checkpoint_that_acts(cli, epochs):
    algorithm = {"lr": 1e30, "epochs": epochs}
    with pytest.raises(Fault) as stop:
        shapewright.run(written(counter("Counter") | {"algorithm": algorithm}), OUT)
    assert (only(stop.value).code, only(stop.value).key) == ("S505", "algorithm.lr")
    assert (saved_frames(), cli("eval", "out")[0]) == ([0], 0)


def test_a_cast_of_bytes_resumes():
    specs = {"observation": box(2, dtype="uint8"), "action": discrete(2)}
    shapewright.run(written(echo(specs, transforms=[{"type": "cast", "dtype": "float32"}])), OUT)
    assert len(shapewright.resume("out", "collector.total_frames=20").metrics) == 2


@pytest.mark.parametrize("target", ["VecNorm", "VecNormV2"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_run_with_torchrls_normaliser_scores_and_resumes_with_its_statistics(target):
    transform = {"type": "torchrl", "target": target, "keys": ["agent.observation"], "output": {}}
    config = counter("Counter") | {"transforms": [transform]}
    shapewright.run(written(config), OUT, "collector.num_envs=2")
    policy = PolicySource.trained(Path("out"), [], pytest.fail).learners(1).policy
    with rollout_of(policy) as rollout:
        first, second = (
            [s.step["agent.observation"][0, 0, 0].item() for s in rollout.play_episodes(3)]
            for _ in range(2)
        )
    counted, again = first, second[0]
    assert counted[0] < -0.5 < counted[1] < counted[2] < 1  # of the steps 0, 1 and 2
    assert again == counted[0]
    assert len(shapewright.resume("out", "collector.total_frames=16").metrics) == 4


def test_a_variable_that_the_env_repeats_is_in_no_file(cli, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    Path("broken").touch()
    with pytest.raises(ConnectionError):
        shapewright.run(written(counter("Repeats", token="${oc.env:TOKEN}")), OUT)
    cli("report", "out")
    assert files_with("s3cr3t") == []
    assert "no login with '${oc.env:TOKEN}'" in Path("out/error.txt").read_text()


def test_a_variable_in_a_datasets_path_is_in_no_file(monkeypatch):
    recorded(config := clock(), 2)
    Path("s3cr3t").mkdir()
    Path("data.json").rename("s3cr3t/data.json")
    monkeypatch.setenv("DATA", "s3cr3t")
    dataset = {"path": "${oc.env:DATA}/data.json", "updates": 1, "log_every": 1}
    config |= {"algorithm": "bc", "dataset": dataset}
    shapewright.run(written(config), OUT, "logger.mode=offline")
    assert len(shapewright.resume("out", "dataset.updates=2").metrics) == 2
    assert files_with("s3cr3t") == []


def test_a_prioritized_checkpoint_grows_with_what_is_held():
    buffer = {"capacity": 10**6, "sampler": "prioritized", "batch_size": 2}
    config = counter("Counter") | {"algorithm": "iql", "buffer": buffer}
    shapewright.run(written(config), OUT, "algorithm.updates=1")
    (checkpoint,) = list_checkpoints(Path("out/checkpoints"))
    assert len(torch.load(checkpoint)["buffers"][0]["sampler"]["priorities"]) == 12
    assert checkpoint.stat().st_size < 2**20
