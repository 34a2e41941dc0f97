"""Runs that are killed, stopped, made longer, or changed."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

import shapewright
from experiments import (
    box,
    clock,
    contents,
    discrete,
    echo,
    lines,
    only,
    paused,
    wandb_ids,
    written,
)
from processes import die_while_saving, iterations_of, started, status_of, wait_until
from shapewright import Fault

REPLAY = ["algorithm=iql", "algorithm={warmup_frames:0,updates:2}", "buffer.batch_size=4"]
ENDLESS = ["collector.total_frames=10000000", "checkpoint.every=10000000", "hydra.run.dir=out"]
ENDLESS += ["compile=false"]


def frames_in(folder):
    return [each["frames"] for each in lines(Path(folder, "metrics.jsonl"))]


def outcome_of(folder):
    return json.loads(Path(folder, "outcome.json").read_text())


@pytest.mark.trains
def test_a_run_that_is_killed_again_and_again_completes_with_whole_metrics(cli):
    chance = random.Random(0)
    words = [written(paused(at=60)), *REPLAY, "collector.total_frames=1500", "checkpoint.every=20"]
    words += ["hydra.run.dir=out"]
    for kill in range(9):
        before = iterations_of("out")
        with started(*words, first=die_while_saving if kill % 3 == 1 else None) as process:
            if kill % 3 == 0:  # while it trains
                wait_until(lambda: iterations_of("out") > before + 2)  # noqa: B023
                time.sleep(chance.uniform(0, 0.05))
            elif kill % 3 == 1:  # while it saves
                process.join(120)
                assert any(Path("out/checkpoints").glob(".*.partial"))
            else:  # while it starts
                time.sleep(chance.uniform(0, 0.6))
        assert process.exitcode == -signal.SIGKILL
        words = ["resume", "out"]
    Path("pause").unlink()
    status, printed = cli(*words)
    assert status == 0
    assert "Resuming after" in printed
    assert frames_in("out") == list(range(10, 1501, 10))
    seconds = [each["seconds"] for each in lines("out/metrics.jsonl")]
    assert seconds == sorted(seconds)
    assert sorted(path.name for path in Path("out/checkpoints").iterdir()) == [
        "000001480.pt",
        "000001500.pt",
    ]


@pytest.mark.trains
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops_and_meanwhile_nobody_else_writes(cli, number):
    with started(written(clock()), *ENDLESS) as process:
        wait_until(lambda: iterations_of("out") > 1)
        for words in (["resume", "out"], ["exp.yaml", "hydra.run.dir=out"]):
            status, printed = cli(*words)
            assert (status, "another process is writing" in printed) == (1, True)
        os.kill(process.pid, number)
        assert status_of(process) == 128 + number
    (checkpoint,) = Path("out/checkpoints").iterdir()
    assert int(checkpoint.stem) == frames_in("out")[-1] == outcome_of("out")["frames"]
    assert outcome_of("out")["status"] == "stopped"
    said = f"the run is saved, and `shapewright resume {Path('out').absolute()}` continues it"
    assert said in Path("printed.txt").read_text()


@pytest.mark.trains
def test_a_run_is_made_longer_under_the_same_wandb_id_and_without_its_file():
    first = shapewright.run(written(clock()), *REPLAY, "logger.mode=offline", "hydra.run.dir=out")
    Path("exp.yaml").unlink()
    with pytest.warns(UserWarning, match="the buffer keeps"):
        second = shapewright.resume("out", "collector.total_frames=30", "eval.episodes=1")
    assert second.metrics[:1] == first.metrics
    assert frames_in("out") == [10, 20, 30]
    assert second.score == outcome_of("out")["score"] == 5
    assert len(list(Path("out/wandb").glob("offline-run-*"))) == 2
    assert wandb_ids("out") == {outcome_of("out")["wandb_id"]}
    before = contents("out")
    assert shapewright.resume("out").metrics == second.metrics
    assert contents("out") == before


@pytest.mark.trains
@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("dims.width=3", "[env=2, agent=2, width=1] float32"),
        ("algorithm.gamma=0.5", "algorithm.gamma: not set -> 0.5"),
        ("algorithm=iql algorithm.warmup_frames=0", "algorithm.type: ppo -> q_learning"),
        ("collector.total_frames=10", "frames in all: 20 -> 10"),
    ],
)
def test_another_plan_is_refused_with_the_difference(override, difference):
    config = echo({"observation": box(1), "action": discrete(2)}, dims={"width": 1})
    config["specs"]["team"]["observation"] = box("width")
    shapewright.run(written(config), "collector.total_frames=20", "hydra.run.dir=out")
    before = contents("out")
    with pytest.raises(Fault) as stop:
        shapewright.resume("out", *override.split())
    assert only(stop.value).code == "S510"
    assert difference in str(stop.value)
    assert contents("out") == before


@pytest.mark.trains
def test_with_the_last_checkpoint_damaged_its_iterations_are_made_again():
    words = ["collector.total_frames=30", "checkpoint.every=10", "hydra.run.dir=out"]
    shapewright.run(written(clock()), *words)
    Path("out/checkpoints/000000030.pt").write_bytes(b"PK")
    with pytest.warns(UserWarning, match="000000020.pt` is used"):
        shapewright.resume("out", "collector.total_frames=40")
    assert frames_in("out") == [10, 20, 30, 40]


@pytest.mark.trains
def test_a_run_whose_env_raises_is_saved_and_leaves_its_error():
    config = clock(fails_at=12)
    config["env"]["target"] = "toy_envs.Fragile"
    with pytest.raises(ZeroDivisionError):
        shapewright.run(written(config), "collector.total_frames=40", "hydra.run.dir=out")
    assert "ZeroDivisionError: the env's own bug" in Path("out/error.txt").read_text()
    assert (outcome_of("out")["status"], outcome_of("out")["frames"]) == ("failed", 20)
    assert len(shapewright.resume("out").metrics) == 4
    assert not Path("out/error.txt").exists()


@pytest.mark.parametrize("command", ["resume", "eval", "record"])
def test_a_folder_that_is_no_runs_is_refused(cli, command):
    status, printed = cli(command, ".")
    assert (status, "is not a run's folder" in printed) == (1, True)
    assert list(Path().iterdir()) == []


@pytest.mark.trains
def test_a_finished_run_whose_checkpoints_are_gone_is_not_overwritten():
    shapewright.run(written(clock()), "hydra.run.dir=out")
    shutil.rmtree("out/checkpoints")
    before = contents("out")
    with pytest.raises(Fault, match="has no checkpoint"):
        shapewright.resume("out", "collector.total_frames=20")
    assert contents("out") == before


@pytest.mark.trains
def test_what_resuming_does_not_do_is_said():
    shapewright.run(written(clock()), *REPLAY, "hydra.run.dir=out")
    with pytest.warns(UserWarning, match="has finished, so nothing is done"):
        shapewright.resume("out", "eval.episodes=5")
    with pytest.warns(UserWarning, match="keeps its 10 frames"):
        shapewright.resume("out", "collector.total_frames=20")


def project(folder, reward):
    module = f"import toy_envs\ndef make(agents): return toy_envs.Clock(rewards=[{reward}])\n"
    written(module, f"{folder}/paying.py")
    config = clock()
    config["env"]["target"] = "paying.make"
    return written(config, f"{folder}/exp.yaml")


@pytest.mark.trains
def test_a_copied_project_uses_its_own_env_module_on_request_and_a_moved_sweep_goes_on(cli):
    assert cli("-m", project("old", 1), "seed=0,1", "hydra.sweep.dir=old/night")[0] == 0
    shutil.copytree("old", "new")
    project("new", -10)
    assert "eval/team/return: -50.00" in cli("eval", "new/night/0", "code=current")[1]
    assert "eval/team/return: 5.00" in cli("eval", "new/night/0")[1]
    shutil.rmtree("old")
    assert cli("resume", "new/night", "collector.total_frames=20", "code=current")[0] == 0
    assert [each["team/return"] for each in lines("new/night/1/metrics.jsonl")] == [5, -50]


@pytest.mark.trains
def test_a_module_in_the_working_directory_is_found_after_hydra_has_left_it():
    written("from toy_envs import Clock", "left_behind.py")
    file = written(clock(), "elsewhere/exp.yaml")
    assert shapewright.run(file, "env.target=left_behind.Clock", "hydra.job.chdir=true").score == 5
