"""A study from its file to its report, and what it does again after a change or a kill."""

import csv
import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from experiments import ROOT, clock, in_a_new_process, lines, written
from processes import started, status_of, wait_until
from shapewright.runs.locking import locked
from shapewright.sweeps.status import StatusReader, write_job_list
from shapewright.tracking.run_files import files_under

SERIAL = "hydra/launcher=basic"
ENV = """
from toy_envs import Clock

class Paid(Clock):
    "Each episode of one step pays `pay`, plus `luck` on an odd seed."

    def __init__(self, seed, agents, pay=1.0, luck=0.0, bonus=0.0, **options):
        if pay == 13:
            raise ValueError("unlucky")
        super().__init__(agents, 1, [pay + bonus + luck * (1 if seed % 2 else -3)], **options)
"""


def study(**changes):
    config = clock(seed="${seed}", pay=1.0, luck=0.0, bonus=0.0)
    config["env"]["target"] = "paid.Paid"
    config["algorithm"] = {"epochs": 1}
    tasks = {"Zoo": {"env.args.bonus": 100}, "Alley": {}}
    if not Path("paid.py").exists():
        written(ENV, "paid.py")
    section = {"tasks": tasks, "methods": {"Ours": {}}, "seeds": [0]} | changes
    return written(config | {"study": section}, "study.yaml")


def ids():
    """Each run's folder by an id that is new whenever the run is trained from its start."""
    outcomes = Path("out").rglob("outcome.json")
    return {
        json.loads(p.read_text())["wandb_id"]: p.parent.relative_to("out").as_posix()
        for p in outcomes
    }


def scores():
    with Path("out/scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [(row["environment"], float(row["iqm"]), int(row["seeds"])) for row in rows]


@pytest.fixture
def run(cli, without_figures):
    """Runs the study, and returns the folders of the runs that this has newly trained."""

    def call(*words, status=0, **changes):
        before = ids()
        code, call.printed = cli("study", study(**changes), "--out", "out", SERIAL, *words)
        assert code == status, call.printed
        assert before.keys() <= ids().keys(), "a run was deleted"
        return sorted(name for key, name in ids().items() if key not in before)

    return call


@pytest.mark.trains
def test_only_what_is_new_is_run_and_the_report_keeps_the_files_order(run):
    assert run() == ["Alley/Ours/0", "Zoo/Ours/0"]
    assert "predicted" not in run.printed
    assert run() == run("checkpoint.keep=3") == []
    assert run(seeds=[0, 1]) == ["Alley/Ours/1", "Zoo/Ours/1"]
    assert scores() == [("Zoo", 101, 2), ("Alley", 1, 2)]
    assert run(methods={"Ours": {}, "w/o x": {"algorithm": "mappo"}}) == [
        "Alley/w%2Fo x/0",
        "Zoo/w%2Fo x/0",
    ]
    assert r"task & score & Ours & w/o x \\" in Path("out/scores.tex").read_text()
    assert [row[2] for row in scores()] == [1] * 4


@pytest.mark.trains
def test_a_changed_method_runs_again_and_a_renamed_or_restored_one_does_not(run):
    one = {"tasks": {"T": {}}}
    run(**one, methods={"A": {}, "B": {"env.args.pay": 2}})
    assert run(**one, methods={"A": {}, "B": {"env.args.pay": 3}}) == ["T/B/0"]
    assert "1 outdated run moved" in run.printed
    assert scores() == [("T", 1, 1), ("T", 3, 1)]
    assert lines("out/_superseded/T/B/0/metrics.jsonl")[-1]["team/return"] == 2
    assert run(**one, methods={"B": {}, "C": {"env.args.pay": 2}}, seeds=[0, 1]) == [
        "T/B/1",
        "T/C/1",
    ]
    assert scores() == [("T", 1, 2), ("T", 2, 2)]


@pytest.mark.trains
def test_edited_code_runs_again_unless_only_a_comment_changed(run):
    run(tasks={"T": {}})
    written(ENV + "# a remark\n", "paid.py")
    assert run(tasks={"T": {}}) == []
    written(ENV.replace("[pay +", "[2 * pay +"), "paid.py")
    assert run(tasks={"T": {}}) == ["T/Ours/0"]
    assert scores() == [("T", 2, 1)]


@pytest.mark.trains
def test_a_trial_is_scored_by_its_mean_over_seeds_that_enter_no_result(run):
    """On seed 101 alone, more luck is better. Over both seeds it is worse."""
    tune = {
        "seeds": [100, 101],
        "trials": 9,
        "space": {"env.args.luck": [2, 1], "env.args.pay": [5, 13]},
    }
    trained = run(tasks={"T": {}}, tune=tune, seeds=[1])
    assert len(trained) == 4 * 2 + 1
    (pair,) = json.loads(Path("out/study.json").read_text())["pairs"]
    assert pair["chosen"]["settings"] == ["env.args.luck=1", "env.args.pay=5"]
    assert Counter(trial["score"] for trial in pair["trials"]) == {4: 1, 3: 1, None: 2}
    assert scores() == [("T", 6, 1)]
    chosen = Path("out/report.html").read_text().partition("Chosen settings")[2]
    assert "env.args.luck=1 env.args.pay=5" in chosen
    assert "4, of which 2 failed" in chosen


@pytest.mark.trains
def test_more_trials_keep_the_earlier_ones_and_the_goal_is_followed(run):
    def tuned(trials):
        tune = {"seeds": [9], "trials": trials, "space": {"env.args.pay": "interval(1, 2)"}}
        return run("eval={score:team/return,goal:min}", tasks={"T": {}}, tune=tune)

    tuned(7)
    assert [name for name in tuned(8) if name.startswith("_tuning")] == ["_tuning/T/Ours/7/9"]
    (pair,) = json.loads(Path("out/study.json").read_text())["pairs"]
    assert scores()[0][1] == pytest.approx(min(trial["score"] for trial in pair["trials"]))
    assert tuned(8) == []


@pytest.mark.trains
def test_an_ablation_keeps_the_key_that_it_fixes_and_a_name_that_is_read_counts(run):
    tune = {"seeds": [9], "space": {"env.args.pay": [2, 3], "env.args.bonus": [10]}}
    run(tasks={"T": {}}, methods={"All": {}, "Ablated": {"env.args.pay": 0}}, tune=tune)
    assert scores() == [("T", 13, 1), ("T", 10, 1)]
    named = {"env.args.ending": "${study.task}"}
    assert run(tasks={"truncated": named}) == ["truncated/Ours/0"]
    assert run(tasks={"terminated": named}) == ["terminated/Ours/0"]


@pytest.mark.trains
def test_a_run_that_failed_on_its_device_follows_the_files_new_one(run):
    run("device=cuda:9", tasks={"T": {}}, status=1)
    assert run("device=cpu", tasks={"T": {}}) == []
    assert scores() == [("T", 1, 1)]


@pytest.mark.trains
def test_a_failed_run_stops_no_other_and_status_shows_it(run, cli):
    run(tasks={"T": {}}, methods={"A": {"env.args.pay": 13}, "B": {}}, status=1)
    assert "1 of 2 jobs finished, 1 failed" in run.printed
    status = json.loads(cli("status", "out", "--format", "json")[1])
    assert [(job["name"], job["status"]) for job in status["jobs"]] == [
        ("T/A/0", "failed"),
        ("T/B/0", "finished"),
    ]
    assert "unlucky" in cli("status", "out")[1]
    assert "shapewright study FILE" in cli("resume", "out")[1]


@pytest.mark.trains
@pytest.mark.parametrize("name", ["study.json", "multirun.yaml", "T/Ours/0/config.yaml"])
def test_a_users_file_is_never_replaced(cli, name):
    path = written("mine", f"out/{name}")
    assert cli("study", study(tasks={"T": {}}), "--out", "out", SERIAL)[0] == 1
    assert path.read_text() == "mine"


@pytest.mark.trains
@pytest.mark.usefixtures("without_figures")
def test_killed_twice_it_ends_with_every_run_once(cli):
    tune = {"seeds": [9], "trials": 2, "space": {"env.args.pay": [2, 3]}}
    words = [
        "study",
        study(tune=tune, seeds=[0, 1]),
        "--out",
        "out",
        SERIAL,
        "collector.total_frames=30",
    ]
    for count in (2, 6):
        with started(*words) as process:
            wait_until(lambda count=count: len(files_under(Path("out"), "outcome.json")) >= count)
            os.killpg(process.pid, signal.SIGKILL)
            assert status_of(process) == -signal.SIGKILL
    assert cli(*words)[0] == 0
    runs = [name for name in ids().values() if Path("out", name, "metrics.jsonl").exists()]
    assert len(runs) == 2 * (2 + 2)
    for name in runs:
        assert [line["frames"] for line in lines(f"out/{name}/metrics.jsonl")] == [10, 20, 30]
    assert scores() == [("Zoo", 103, 2), ("Alley", 3, 2)]


@pytest.mark.trains
def test_by_default_the_jobs_are_processes_of_their_own():
    done = in_a_new_process(ROOT / "run.py", "study", study(), "collector.workers=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Trained for" in Path("studies/study/Zoo/Ours/0/output.log").read_text()
    assert Path("studies/study/curves.pdf").exists()


def test_the_time_left_follows_each_methods_own_pace():
    def job(name, status, frames, seconds):
        written(json.dumps({"status": status}), f"out/{name}/outcome.json")
        written(json.dumps({"iterations": 10, "frames_per_batch": 10}), f"out/{name}/plan.json")
        text = json.dumps({"frames": frames, "seconds": seconds}) + '\n{"frames": 9'
        written(text, f"out/{name}/metrics.jsonl")

    job("T/fast/0", "finished", 100, 10)
    job("T/slow/0", "running", 25, 100)
    names = {f"{t}/{m}/0": (t, m) for t in "TU" for m in ("fast", "slow")}
    write_job_list(Path("out"), 4, named=names)
    with locked(Path("out")), locked(Path("out/T/slow/0")):
        assert StatusReader(Path("out")).read().seconds_left == 300 + 10 + 400
    status = StatusReader(Path("out")).read()
    assert (status.seconds_left, status.counts) == (
        None,
        {"finished": 1, "killed": 1, "waiting": 2},
    )
