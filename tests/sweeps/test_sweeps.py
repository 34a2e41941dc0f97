"""Sweeps on each of Hydra's launchers, and under Optuna."""

import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from experiments import ROOT, clock, in_a_new_process, lines, paused, written
from processes import in_a_forked_process, iterations_of, started, status_of, wait_until
from shapewright import machine
from shapewright.config.launch import Launch
from shapewright.reporting.runs import find_runs

pytestmark = pytest.mark.trains

OUT = "hydra.sweep.dir=out"


def outcomes():
    files = sorted(Path("out").glob("*/outcome.json"), key=lambda path: int(path.parent.name))
    return [json.loads(path.read_text()) for path in files]


def statuses():
    return [each["status"] for each in outcomes()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def fragile(**args):
    config = clock(**args)
    config["env"]["target"] = "toy_envs.Fragile"
    return written(config)


def test_one_bad_point_stops_a_sweep_before_its_first_job(cli):
    status, printed = cli("-m", "collector.num_envs=16,7", "seed=range(50)")
    assert status == 1
    assert printed.count("error[") == 1
    assert "in 50 of 100 configs, first in `collector.num_envs=7 seed=0`" in printed
    assert list(Path().iterdir()) == []


def test_a_job_that_fails_stops_no_other_and_resume_finishes_only_that(cli):
    status, printed = cli(
        "-m", fragile(fails_at=0), "env.args.fails_at=8,99", "collector.total_frames=20", OUT
    )
    assert status == 1
    assert statuses() == ["failed", "finished"]
    table = [line.split() for line in printed.splitlines() if line.startswith(("0 ", "1 "))]
    assert table[-3][:5] == ["0", "env.args.fails_at=8", "failed", "10", "ZeroDivisionError:"]
    assert table[-2] == ["1", "env.args.fails_at=99", "finished", "20", "5"]
    assert "1 of 2 jobs finished" in printed
    assert "the env's own bug" in Path("out/0/error.txt").read_text()

    done = Path("out/1/metrics.jsonl").stat().st_mtime_ns
    assert cli("resume", "out")[0] == 0
    assert statuses() == ["finished", "finished"]
    assert Path("out/1/metrics.jsonl").stat().st_mtime_ns == done
    assert cli("resume", "out", "collector.total_frames=30", "seed=9")[0] == 1
    assert cli("resume", "out", "collector.total_frames=30")[0] == 0
    assert [iterations_of(f"out/{job}") for job in (0, 1)] == [3, 3]


def with_launcher(launcher, *words):
    words = *words, f"hydra/launcher={launcher}"
    if launcher == "joblib":
        return in_a_new_process(ROOT / "run.py", *words)
    return in_a_forked_process(*words)


def grid_file(params, subdir="${hydra.job.num}"):
    hydra = {"mode": "MULTIRUN", "sweep": {"dir": "out", "subdir": subdir}}
    return written(clock() | {"hydra": hydra | {"sweeper": {"params": params}}})


def contents(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_resume_runs_only_the_points_that_the_file_has_gained(cli, launcher):
    assert cli(grid_file({"env.args.length": "4,5", "seed": "0"}))[0] == 0
    Path("out/2").mkdir()
    Path("out/2/output.log").write_text("my notes")
    before = contents("out/0", "out/1", "out/2")
    grid_file({"seed": "0", "env.args.length": "3,5,4"})
    done = with_launcher(launcher, "resume", "out")
    assert "3 of 3 jobs finished" in done.stdout, done.stdout + done.stderr
    assert [each["score"] for each in outcomes()] == [4, 5, 3]
    assert iterations_of("out/3") == 1
    assert contents("out/0", "out/1", "out/2") == before


def test_a_reordered_job_resumes_in_its_folder_and_a_removed_one_is_left(cli):
    assert cli(grid_file({"seed": "0,1"}))[0] == 0
    before = contents("out/0", "out/1/.hydra")
    grid_file({"seed": "1"})
    status, printed = cli("resume", "out", "collector.total_frames=20")
    assert status == 0
    assert "1 of 1 job finished\nno longer in the sweep, and left as they are: 0" in printed
    assert [iterations_of(f"out/{job}") for job in (0, 1)] == [1, 2]
    assert contents("out/0", "out/1/.hydra") == before


def test_a_job_that_never_started_keeps_its_number(cli):
    assert cli("-m", written(clock()), "env.args.length=4,5", "seed=${hydra:job.num}", OUT)[0] == 0
    shutil.rmtree("out/1")
    assert cli("resume", "out")[0] == 0
    assert [run.seed for run in find_runs(Path("out"))] == ["0", "1"]


def test_a_new_point_whose_folder_name_is_taken_gets_another(cli):
    assert cli(grid_file({"env.args.length": "4"}, subdir="seed${seed}"))[0] == 0
    grid_file({"env.args.length": "5,4"}, subdir="seed${seed}")
    assert cli("resume", "out")[0] == 0
    paths = [Path(f"out/{name}/outcome.json") for name in ("seed0", "seed0-2")]
    assert [json.loads(path.read_text())["score"] for path in paths] == [4, 5]


@pytest.mark.parametrize(
    ("name", "sweeper"),
    [
        ("sweep.json", "basic"),
        ("multirun.yaml", "basic"),
        (".stop", "basic"),
        ("1/output.log", "basic"),
        ("optimization_results.yaml", "optuna"),
        ("7/output.log", "optuna"),
    ],
)
def test_a_sweep_refuses_a_folder_that_holds_a_file_under_one_of_its_names(cli, name, sweeper):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.touch()
    status, printed = cli(
        "-m", written(clock()), "algorithm.epochs=1,2", f"hydra/sweeper={sweeper}", OUT
    )
    assert (status, path.name in printed) == (1, True)
    assert contents("out") == {path: b""}


def test_the_jobs_of_a_sweep_in_a_folder_below_are_not_its_own(cli):
    assert cli("-m", written(clock()), "seed=0,1", "hydra.sweep.dir='a b/earlier'")[0] == 0
    status, printed = cli("-m", written(clock()), "seed=2", "hydra.sweep.dir='a b'")
    assert (status, "1 of 1 job finished" in printed) == (0, True)
    assert printed.endswith("a b'\n")


def test_a_stopped_sweep_starts_no_more_jobs_and_is_finished_later(cli):
    words = ["-m", written(paused(at=8)), "collector.total_frames=60,10", OUT]
    with started(*words) as process:
        wait_until(lambda: iterations_of("out/0"))
        os.kill(process.pid, signal.SIGTERM)
        Path("pause").unlink()
        assert status_of(process) == 143
    assert statuses() == ["stopped"]
    assert "0 of 2 jobs finished, 1 stopped, 1 waiting" in Path("printed.txt").read_text()
    assert cli("resume", "out")[0] == 0
    assert [iterations_of(f"out/{job}") for job in (0, 1)] == [6, 1]


@pytest.mark.parametrize(("launcher", "seeds"), [("joblib", 2), ("submitit_local", 1)])
@pytest.mark.usefixtures("without_figures")
def test_a_grid_with_workers_and_a_report(cli, launcher, seeds):
    grid = ["env.args.length=4,5", f"seed=range({seeds})", "collector.workers=1"]
    done = with_launcher(launcher, "-m", written(clock()), *grid, OUT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{2 * seeds} of {2 * seeds} jobs finished" in done.stdout
    assert [each["score"] for each in outcomes()] == [4] * seeds + [5] * seeds
    assert cli("report", "out")[0] == 0
    scores = [line.split(",") for line in Path("out/scores.csv").read_text().splitlines()[1:]]
    assert [(row[0], float(row[4]), row[7]) for row in scores] == [
        ("env.args.length=4", 4, str(seeds)),
        ("env.args.length=5", 5, str(seeds)),
    ]


def test_under_joblib_a_job_that_dies_takes_no_other_with_it():
    grid = ["env.args.fails_at=2,99", "collector.workers=0", "hydra/launcher=joblib"]
    done = in_a_new_process(ROOT / "run.py", "-m", fragile(fails_at=0, how="dies"), *grid, OUT)
    assert done.returncode == 1
    assert statuses() == ["failed", "finished"]
    assert "ended by SIGKILL" in Path("out/0/error.txt").read_text()


def test_optuna_gets_each_score_and_an_invalid_point_is_only_checked(cli):
    search = [
        "env.args.length=range(1,5)",
        "algorithm.gamma=choice(0.9,9.9)",
        "hydra/sweeper=optuna",
    ]
    search += [
        "hydra.sweeper={n_trials:8,n_jobs:1}",
        "hydra.sweeper.sampler.seed=0",
    ]
    status, printed = cli("-m", written(clock()), *search, OUT)
    assert status == 0, printed
    refused = [n for n, each in enumerate(outcomes()) if "algorithm.gamma=9.9" in each["overrides"]]
    assert 0 < len(refused) < len(outcomes()) == 8
    assert [n for n in range(8) if not Path(f"out/{n}/plan.json").exists()] == refused
    best = max(lines(path)[-1]["team/return"] for path in Path("out").glob("*/metrics.jsonl"))
    assert f"best_value: {best}" in Path("out/optimization_results.yaml").read_text()


def test_an_env_that_exits_fails_its_job_and_an_old_stop_holds_nobody_up(cli):
    assert (
        cli(
            "-m", fragile(fails_at=8), "env.args.how=exits,raises", "collector.total_frames=20", OUT
        )[0]
        == 1
    )
    assert statuses() == ["failed", "failed"]
    assert "called `sys.exit(0)`" in Path("out/0/error.txt").read_text()
    Path("out/.stop").touch()
    assert cli("resume", "out/0")[0] == 0


def test_optuna_sweeps_a_key_that_was_set_before(cli):
    words = ["env.args.length=2", "hydra/sweeper=optuna", "env.args.length=choice(3,4)"]
    assert cli("-m", written(clock()), *words, "hydra.sweeper={n_trials:1,n_jobs:1}", OUT)[0] == 0
    assert outcomes()[0]["score"] in (3, 4)


def test_a_report_shows_an_extended_sweep_as_it_is_now(cli):
    assert cli("-m", written(clock()), "collector.total_frames=10,20", OUT)[0] == 0
    status, printed = cli("resume", "out", "collector.total_frames=20", "checkpoint.keep=3")
    assert status == 0
    assert "total_frames=10" not in printed.rpartition("overrides")[2]
    assert [run.overrides for run in find_runs(Path("out"))] == [
        {"collector.total_frames": "20", "checkpoint.keep": "3"},
        {"collector.total_frames": "20"},
    ]


def test_a_sweep_for_a_cluster_is_not_judged_by_this_machines_memory(cli, monkeypatch):
    words = ["-m", written(clock()), "seed=0", OUT]
    assert cli(*words)[0] == 0
    slurm, launched = "hydra/launcher=submitit_slurm", []
    monkeypatch.setattr(machine, "memory", lambda: 1)
    monkeypatch.setattr(
        Launch, "sweep", lambda _, task, folder, points: launched.append(folder.name)
    )
    assert "this machine has 1 B" in cli(*words, "hydra.sweep.dir=here")[1]
    assert "S404" not in cli(*words, slurm, "hydra.sweep.dir=there")[1]
    assert "S404" not in cli("resume", "out", slurm, "collector.total_frames=20")[1]
    large = ["hydra.launcher.mem_gb=1", "collector.frames_per_batch=1e9", "hydra.sweep.dir=large"]
    assert "`hydra.launcher.mem_gb` gives a job 1.0 GiB" in cli(*words, slurm, *large)[1]
    assert launched == ["there", "out"]


@pytest.mark.parametrize("at_once", [1, 2], ids=["no workers", "an idle worker"])
def test_under_joblib_a_killed_sweeps_jobs_save_and_leave_no_process(at_once):
    words = [written(clock()), "collector.total_frames=1e8", "collector.workers=1", OUT]
    with started(
        "-m", *words, "hydra/launcher=joblib", f"hydra.launcher.n_jobs={at_once}"
    ) as sweep:
        wait_until(lambda: iterations_of("out/0"))
        family = psutil.Process(sweep.pid).children(recursive=True)
    try:
        wait_until(lambda: not any(map(is_alive, family)))
    finally:
        for process in filter(is_alive, family):
            process.kill()
    assert statuses() == ["stopped"]
    assert Path(f"out/0/checkpoints/{outcomes()[0]['frames']:09}.pt").exists()
