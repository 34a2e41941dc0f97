"""Whole runs of several processes: one folder, one checkpoint, and what happens if one is lost."""

import json
import os
import signal
import socket
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

import shapewright
from experiments import ROOT, clock, lines, untimed, wandb_ids, written
from launching import (
    as_slurm,
    as_torchrun,
    end_hung_process_sooner,
    free_port,
    have_frozen_leader_killed_sooner,
    launched,
)
from processes import iterations_of, started, status_of, wait_until
from shapewright.backend import checkpoints
from shapewright.backend.rendezvous import store_at
from shapewright.tracking import JsonlSink
from shapewright.tracking.run_files import files_under

pytestmark = pytest.mark.trains
RUN = "hydra.run.dir=run"
ENDLESS = ("collector.total_frames=100000000", "checkpoint.every=60", "compile=false")
REPLAY = {
    "algorithm": {"type": "q_learning", "updates": 2, "warmup_frames": 0},
    "buffer": {"sampler": "prioritized", "batch_size": 12, "capacity": 600},
    "transforms": [{"type": "normalize"}],
}


def experiment(**sections):
    config = clock(envs=6, sections={"buffer": {"batch_size": 12}, **sections})
    config["collector"] |= {"total_frames": 90, "workers": 0}
    return written(config)


def printed(rank):
    return Path(f"{rank}.txt").read_text()


def outcome():
    return json.loads(Path("run/outcome.json").read_text())


def assert_whole(frames=None):
    found = [each["frames"] for each in lines("run/metrics.jsonl")]
    assert found == list(range(30, (frames or found[-1]) + 1, 30))


def test_local_processes_make_one_run_and_listen_on_loopback_only():
    addresses, family = set(), []

    def look(metrics):
        family[:] = [psutil.Process(), *psutil.Process().children()]
        ours = [p for p in family if p == family[0] or "follower" in " ".join(p.cmdline())]
        found = [c for p in ours for c in p.net_connections() if c.status == "LISTEN"]
        addresses.update(each.laddr.ip for each in found)
        family[:] = ours
        if metrics["frames"] == 60:  # which the other process takes no part in
            assert shapewright.evaluate("run", episodes=2)["eval/team/return"] == 5

    words = ["distributed.processes=2", "logger.mode=offline", "eval.episodes=4", RUN]
    result = shapewright.run(experiment(), *words, "checkpoint.every=30", callback=look)
    assert addresses == {"127.0.0.1"}
    assert [each.is_running() for each in family] == [True, False]
    assert_whole(90)
    assert result.metrics[-1]["collect/episodes"] == 6
    assert len(wandb_ids("run")) == 1
    (row, *_) = lines("run/trace.jsonl")
    assert row["observed"][0] == row["predicted"][0] == 3
    assert result.plan.envs == 6


@pytest.mark.parametrize("by", [as_torchrun, as_slurm])
def test_a_launchers_processes_make_one_run_in_a_folder_with_a_timestamp(by):
    with launched(experiment(), by=by) as processes:
        assert [*map(status_of, processes)] == [0, 0]
    (plan,) = Path("outputs").rglob("plan.json")
    assert [path.parent for path in Path().rglob(".hydra")] == [plan.parent]
    assert json.loads(plan.read_text())["distributed"]["processes"] == 2
    assert "Trained for 90 frames" in printed(0)
    assert printed(1) == ""


def test_a_seed_decides_a_run():
    for name in "ab":
        with launched(experiment(**REPLAY), f"hydra.run.dir={name}") as processes:
            assert [*map(status_of, processes)] == [0, 0]
    assert untimed(lines("a/metrics.jsonl")) == untimed(lines("b/metrics.jsonl"))


def test_a_run_resumes_on_other_numbers_of_processes_with_its_whole_buffer():
    shapewright.run(experiment(**REPLAY), RUN)
    for frames, size in ((150, 3), (210, 2), (270, 1)):
        _, before = checkpoints.newest(Path("run/checkpoints"), print)
        with launched("resume", "run", f"collector.total_frames={frames}", size=size) as processes:
            assert [*map(status_of, processes)] == [0] * size
        assert_whole(frames)
        _, after = checkpoints.newest(Path("run/checkpoints"), print)
        old, new = (each["buffers"][0]["steps"]["columns"] for each in (before, after))
        assert {len(column) for column in new.values()} == {frames}
        torch.testing.assert_close({key: new[key][: frames - 60] for key in old}, old)


def test_a_learner_with_torchs_own_optimiser_may_play_frozen_but_not_learn():
    words = [experiment(), "logger=none"]
    own, two = "algorithm.learner=user_learners.WithTorchsOptimiser", "distributed.processes=2"
    with pytest.raises(shapewright.Fault, match="steps that no other process would share"):
        shapewright.run(*words, own, two)
    shapewright.run(*words, own, "hydra.run.dir=alone")
    frozen = "policies={agent_0:{type:frozen,run:alone}}"
    assert shapewright.run(*words, frozen, two).metrics[-1]["team/fixed/return"] == 5


def test_a_torch_optimiser_that_is_not_among_the_parts_may_change_no_weights():
    words = [experiment(), "logger=none"]
    with launched(*words, "algorithm.learner=user_learners.WithUnlistedOptimiser") as processes:
        assert [*map(status_of, processes)] == [1, 1]
    assert "own `SGD` takes steps that no other process" in printed(0)
    with launched(*words, "algorithm.learner=user_learners.WithInnerOptimiser", RUN) as processes:
        assert [*map(status_of, processes)] == [0, 0]
    assert lines("run/metrics.jsonl")[-1]["team/found"] == 0.75


def test_a_run_that_was_killed_after_its_last_checkpoint_resumes_to_its_end():
    metrics = shapewright.run(experiment(**REPLAY), RUN).metrics
    Path("run/outcome.json").write_text(json.dumps(outcome() | {"status": "running"}))
    assert shapewright.resume("run", "distributed={processes:2,timeout:20}").metrics == metrics
    assert outcome()["status"] == "finished"


def test_a_failure_is_noted_before_the_logs_close_since_a_launcher_may_not_wait(monkeypatch):
    seen = []
    monkeypatch.setattr(JsonlSink, "close", lambda *_, **__: seen.append(outcome()["status"]))
    with pytest.raises(ZeroDivisionError):
        shapewright.run(experiment(), RUN, callback=lambda _: 1 / 0)
    assert seen == ["failed"]


def test_a_dataset_is_learnt_from_by_all():
    file = experiment()
    with started("record", file, "--random", "--out", "data.json", "--episodes", 6) as process:
        assert status_of(process) == 0
    data = {"path": "data.json", "updates": 4, "log_every": 2, "held_out": 0.3}
    with launched(experiment(dataset=data, algorithm={"type": "bc"}), RUN) as processes:
        assert [*map(status_of, processes)] == [0, 0]
    last = lines("run/metrics.jsonl")[-1]
    assert (last["frames"], last["updates"], last["dataset/steps"]) == (48, 4, 30)
    assert "held_out/team/accuracy" in last


@contextmanager
def failing(rank, how, size=3):
    file = experiment()
    words = ["env.target=toy_envs.Faulty", f"+env.args.rank={rank}", f"+env.args.how={how}"]
    timeout = 3 if how in ("hangs", "freezes") else 100
    words += [f"distributed.timeout={timeout}"]
    hanging = rank if how == "hangs" else None
    with launched(file, RUN, *ENDLESS, *words, size=size, hanging=hanging) as all_:
        wait_until(lambda: iterations_of("run") > 4)
        Path("now").touch()
        yield all_


@pytest.mark.parametrize(
    ("rank", "how", "said"),
    [
        (2, "dies", "has died"),
        (0, "dies", "has died"),
        (1, "freezes", "does not answer"),
        (0, "freezes", "does not answer"),
        (1, "hangs", "kept the others waiting for 3 s"),
        (2, "raises", "the env's own bug"),
        (1, "exits", "called `sys.exit(3)`"),
    ],
)
def test_a_lost_process_ends_the_others_which_name_it(rank, how, said):
    with failing(rank, how) as processes:
        for other in {0, 1, 2} - {rank}:
            assert status_of(processes[other]) == 1
            assert f"process {rank} of 3" in printed(other)
            assert said in printed(other)
        if how != "freezes":
            assert status_of(processes[rank]) not in (0, None)
    assert outcome()["status"] == ("failed" if rank else "running")
    _, saved = checkpoints.newest(Path("run/checkpoints"), print)
    assert 0 <= 30 * iterations_of("run") - saved["team"]["frames"] <= 60


@pytest.mark.parametrize(("victim", "sends_sigterm"), [(0, False), (1, False), (0, True)])
def test_killing_a_local_process_leaves_none_behind(victim, sends_sigterm):
    def has_ended(follower):
        if sends_sigterm:  # an orphan gets one, which may arrive at any point of its exit
            with suppress(psutil.NoSuchProcess):
                follower.terminate()
        return not follower.is_running() or follower.status() == "zombie"

    with started(experiment(**REPLAY), RUN, *ENDLESS, "distributed.processes=2") as process:
        wait_until(lambda: iterations_of("run") > 4)
        family = [leader := psutil.Process(process.pid), *leader.children()]
        family[victim].kill()
        assert status_of(process) == (1 if victim else -signal.SIGKILL)
        wait_until(lambda: has_ended(family[1]))
    how = "was ended by SIGKILL" if victim else "has died"
    assert f"process {victim} of 2" in Path("printed.txt").read_text()
    assert how in Path("printed.txt").read_text()
    assert "leaked" not in Path("printed.txt").read_text()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_any_process_saves_and_stops_all(rank):
    with launched(experiment(**REPLAY), RUN, ENDLESS[0], "compile=false") as processes:
        wait_until(lambda: iterations_of("run") > 2)
        os.kill(processes[rank].pid, signal.SIGTERM)
        assert [*map(status_of, processes)] == [128 + signal.SIGTERM] * 2
    assert outcome()["status"] == "stopped"
    _, saved = checkpoints.newest(Path("run/checkpoints"), print)
    assert saved["team"]["frames"] == 30 * iterations_of("run")


def test_a_restart_under_torchruns_store_goes_on_in_the_same_folder():
    listener = socket.create_server(("127.0.0.1", 0))
    port, file = listener.getsockname()[1], experiment()
    store = store_at("127.0.0.1", port, 60, listener)
    options = {"port": port, "more": {"TORCHELASTIC_USE_AGENT_STORE": True}}
    logs, frames = partial(files_under, Path("outputs"), "metrics.jsonl"), []
    for _ in range(2):
        with launched(file, *ENDLESS, **options) as processes:
            wait_until(logs)
            (metrics,) = logs()
            wait_until(lambda: iterations_of(metrics.parent) > 4 + sum(frames))  # noqa: B023
            processes[1].kill()
            assert status_of(processes[0]) == 1
        frames.append(iterations_of(metrics.parent))
    assert "Resuming after" in printed(0)
    assert logs() == [metrics]
    (metrics.parent / ".launch").write_text("another command")
    with launched(file, *ENDLESS, **options):
        wait_until(lambda: len(logs()) == 2)
    assert printed(0).count("Resuming after") == 1
    del store


def test_torchruns_processes_must_have_one_command():
    with launched(experiment(), RUN, "seed={rank}") as processes:
        assert [*map(status_of, processes)] == [1, 1]
    assert "process 1 has other arguments" in printed(0)
    assert not Path("run").exists()


@pytest.mark.parametrize("words", [[], ["distributed.processes=1"]])
def test_slurms_tasks_with_commands_of_their_own_make_a_run_each(words):
    with launched(experiment(), "seed={rank}", "hydra.run.dir=r{rank}", *words, by=as_slurm) as two:
        assert [*map(status_of, two)] == [0, 0]
    assert [iterations_of(f"r{rank}") for rank in (0, 1)] == [3, 3]
    assert ("a run of its own" in printed(1)) != bool(words)


def test_a_config_that_the_launchers_number_does_not_divide_ends_all():
    with launched(experiment(), RUN, size=4) as processes:
        assert [*map(status_of, processes)] == [1] * 4
    assert all("6 envs do not divide among 4 processes" in printed(rank) for rank in range(4))


def test_a_class_of_the_calling_script_is_refused_before_any_process_starts():
    with pytest.raises(shapewright.Fault, match=r"`__main__\.Mine` is in your script"):
        shapewright.run(experiment(), "distributed.processes=2", "algorithm.learner=__main__.Mine")


@pytest.mark.parametrize(
    ("how", "status", "said"),
    [
        ("hangs", 1, "kept the others waiting"),
        ("blocks", 1, "kept the others waiting"),
        ("freezes", -signal.SIGKILL, "does not answer"),
    ],
)
def test_a_local_leader_that_hangs_is_ended_and_the_outcome_says_why(how, status, said):
    words = ["env.target=toy_envs.Faulty", "+env.args.rank=0", f"+env.args.how={how}"]
    own = "distributed={processes:2,timeout:3}"
    sooner = have_frozen_leader_killed_sooner if how == "freezes" else end_hung_process_sooner
    with started(experiment(), RUN, *ENDLESS, *words, own, first=sooner) as process:
        wait_until(lambda: iterations_of("run") > 2)
        (follower,) = psutil.Process(process.pid).children()
        Path("now").touch()
        assert status_of(process) == status
        wait_until(lambda: not follower.is_running() or follower.status() == "zombie")
    assert outcome()["status"] == "failed"
    assert "process 0 of 2" in outcome()["error"]
    assert said in outcome()["error"]
    assert said in Path("printed.txt").read_text()


def test_each_wandb_agent_under_srun_makes_a_run_of_its_own():
    agent = {"WANDB_SWEEP_ID": "sweep", "WANDB_MODE": "disabled"}
    with launched(
        experiment(), RUN, by=lambda _, __, port: as_slurm(1, 2, port), size=1, more=agent
    ) as (task,):
        assert status_of(task) == 0
    assert json.loads(Path("run/plan.json").read_text())["distributed"]["processes"] == 1


def test_followers_get_the_integer_keys_of_an_envs_arguments():
    file = written(clock(rewards=dict.fromkeys(range(5), 2.0), sections={"logger": "none"}))
    with launched(file, RUN) as processes:
        assert [*map(status_of, processes)] == [0, 0]
    assert lines("run/metrics.jsonl")[-1]["team/return"] == 10


def test_a_launchers_follower_finds_a_frozen_run_by_its_own_command():
    shapewright.run(experiment(), "logger=none", "hydra.run.dir=first")
    words = ["policies.agent_0.type=frozen", "policies.agent_0.run=first", "init.run=first"]
    with launched(experiment(), RUN, *words) as processes:
        assert [*map(status_of, processes)] == [0, 0]
    assert lines("run/metrics.jsonl")[-1]["team/fixed/return"] == 5


def test_a_sweep_is_refused_under_torchrun(cli, monkeypatch):
    for name, value in as_torchrun(0, 2, free_port()).items():
        monkeypatch.setenv(name, str(value))
    status, text = cli("-m", experiment(), "seed=0,1")
    assert status == 1
    assert "would launch the whole sweep" in text


def test_a_sweeps_job_may_have_several_tasks(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support"))
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2"]
    status, text = cli("-m", experiment(), *launcher, "hydra.sweep.dir=sweep")
    assert status == 0, text
    assert json.loads(Path("sweep/0/plan.json").read_text())["distributed"]["processes"] == 2
    assert iterations_of("sweep/0") == 3
