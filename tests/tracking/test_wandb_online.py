"""The real W&B client, online, against a mock server."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import wandb

import shapewright
from experiments import clock, in_a_new_process, plan_of, wandb_ids, written
from shapewright.tracking import Comparison, Tracker
from shapewright.tracking.settings import LoggerSection
from shapewright.tracking.wandb_sink import TABLE, WandbSink, last_logged_frames

ROW = Comparison("env", "team.reward", ("env",), (2,), (2,), "float32", "float32", ok=True)
FRAMES = (10, 20, 30, 40)


def log_part(mode, history, news):
    """Logs the iterations with the frames of `news`, as a run that has resumed after `history`."""
    sink = WandbSink(Path.cwd(), LoggerSection(mode=mode), pytest.fail, "run")
    sink.open(plan_of(clock()), [{"frames": frames} for frames in history])
    for frames in news:
        sink.metrics({"frames": frames})
    sink.close(failed=False)
    return sink.location


def services():
    alive = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in alive if each.name() == "wandb-core"]


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def tracker(server, warnings):
    sink = WandbSink(Path.cwd(), LoggerSection(mode="online"), warnings.append, "run")
    return Tracker([sink], warnings.append)


@pytest.mark.trains
@pytest.mark.filterwarnings("error:.*S508")
def test_a_run_that_resumes_from_an_earlier_checkpoint_shows_every_iteration(server):
    words = ["logger.mode=online", "checkpoint={every:10,keep:9}", "collector.total_frames=40"]
    first = shapewright.run(written(clock()), *words, "hydra.run.dir=out")
    for path in sorted(Path("out/checkpoints").glob("*.pt"))[-2:]:
        path.unlink()
    second = shapewright.resume("out", "collector.total_frames=50")
    (run,) = server.runs.values()
    assert [row["frames"] for row in run.history] == [10, 20, 30, 40, 30, 40, 50]
    assert [row["seconds"] for row in run.history] == [
        each["seconds"] for each in (*first.metrics, *second.metrics[2:])
    ]
    assert TABLE in run.history[0]
    assert run.exit_code == 0


@pytest.mark.parametrize("sent", [0, 1, 3])
def test_a_resumed_run_sends_the_iterations_that_the_server_never_got(server, sent):
    log_part("online", [], FRAMES[:sent])
    log_part("online", FRAMES[:3], FRAMES[3:])
    history = server.runs["run"].history
    assert [(row["_step"], row["frames"]) for row in history] == list(enumerate(FRAMES))


@pytest.mark.slow
def test_the_offline_part_of_a_resumed_run_is_synced_after_the_online_part(server):
    log_part("online", [], FRAMES[:2])
    folder = log_part("offline", FRAMES[:2], FRAMES[2:])
    done = in_a_new_process("-m", "wandb", "sync", folder)
    assert done.returncode == 0, done.stderr
    history = server.runs["run"].history
    assert [(row["_step"], row["frames"]) for row in history] == list(enumerate(FRAMES))


@pytest.mark.slow
def test_an_offline_resumption_logs_the_iterations_that_a_killed_client_has_lost(server):
    frames = range(10, 5010, 10)
    first = Path(log_part("offline", [], frames)).rename("wandb/offline-run-first")
    assert last_logged_frames(first / "run-run.wandb") == 5000
    os.truncate(first / "run-run.wandb", 32768)  # a killed client has written only whole blocks
    assert 0 < last_logged_frames(first / "run-run.wandb") < 5000
    for folder in (first, log_part("offline", frames, [5010])):
        in_a_new_process("-m", "wandb", "sync", folder)
    history = server.runs["run"].history
    assert [(row["_step"], row["frames"]) for row in history] == list(enumerate([*frames, 5010]))


def test_a_server_that_never_answers_leaves_the_run_offline(server, tracker, warnings, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.is_silent = True
    tracker.open(plan_of(clock()))
    tracker.close(failed=False)
    assert ["logged offline" in each.message for each in warnings] == [True]
    assert wandb_ids(next(Path("wandb").glob("offline-run-*"))) == {"run"}
    assert services() == []


def test_a_server_that_falls_silent_does_not_keep_the_run_from_ending(
    server, tracker, warnings, monkeypatch
):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    tracker.open(plan_of(clock()))
    server.is_silent = True
    tracker.metrics({"frames": 10})
    tracker.close(failed=False)
    (warning,) = warnings
    assert f"wandb sync {next(Path('wandb').glob('run-*')).absolute()}" in warning.help
    assert services() == []


def test_a_service_that_dies_costs_one_warning(tracker, warnings):
    tracker.open(plan_of(clock()))
    (service,) = services()
    service.kill()
    tracker.metrics({"frames": 10})
    tracker.close(failed=False)
    assert len(warnings) == 1
    assert services() == []


def test_a_table_that_the_server_refuses_costs_no_metrics_and_is_sent_later(
    server, tracker, warnings, monkeypatch
):
    def refuse(*args, **kwargs):
        raise wandb.errors.CommError("no answer")

    tracker.open(plan_of(clock()))
    with monkeypatch.context() as outage:
        outage.setattr(wandb.Run, "log_artifact", refuse)
        tracker.trace([ROW])
    tracker.metrics({"frames": 10})
    tracker.close(failed=False)
    first, second = server.runs["run"].history
    assert (first["frames"], TABLE in second, len(warnings)) == (10, True, 1)


PROGRAM = """
import pathlib, shapewright, wandb
from shapewright.tracking.settings import LoggerSection
from shapewright.tracking.wandb_sink import WandbSink

wandb.setup()  # a session of the program's own, which is not silent
sink = WandbSink(pathlib.Path(), LoggerSection(mode="online"), print, "run")
sink.open(shapewright.check().plan)
sink.close(failed=False)
"""


@pytest.mark.slow
def test_without_a_key_a_terminal_gets_no_prompt_to_wait_at(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    try:
        streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
        done = subprocess.run([sys.executable, "-c", PROGRAM], timeout=120, check=True, **streams)
    finally:
        os.close(ours)
        os.close(theirs)
    assert b"No API key" in done.stdout
    assert list(Path("wandb").glob("offline-run-*"))
