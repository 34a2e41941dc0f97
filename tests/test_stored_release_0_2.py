"""What release 0.2 stored must open, act and resume in every later version as it did in that one.

That release wrote the fixtures and computed the values in `expected.json`. Neither is ever written
anew. Each run's `outcome.json` has its overrides. The run that `frozen` and `init` took a policy
from was deleted afterwards. Plans and traces are gzipped only to keep the repository small.
"""

import csv
import gzip
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import shapewright
from datasets import frames_of
from experiments import ROOT, contents, lines
from pinned import holds
from shapewright.runs.folder import RunFolder

STORED = ROOT / "tests/fixtures/release_0_2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = sorted(path.parent.name for path in STORED.glob("*/outcome.json"))
JOBS = ["sweep/0", "sweep/1"]
BEST = "happo_best/checkpoints/best.pt"
ONE_MORE_ITERATION = "collector.total_frames=48"

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*the buffer keeps"),
    pytest.mark.usefixtures("trusted"),
]


def copy_stored(*paths):
    """Copies the runs or sweeps that hold `paths`, and their modules, to the working directory."""
    for file in STORED.iterdir():
        if file.is_file():
            shutil.copy(file, file.name)
    for folder in {Path(path).parts[0] for path in paths}:
        shutil.copytree(STORED / folder, folder)
        for packed in list(Path(folder).rglob("*.gz")):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
            packed.unlink()


def assert_has(metrics, expected):
    """Later versions may log more names."""
    shared = {name: value for name, value in metrics.items() if name in expected}
    assert shared == pytest.approx(expected, rel=1e-5, abs=1e-5)


def greedy_actions(path):
    """Returns all actions of three seeded episodes, whose observations depend on no action."""
    plan = json.loads(Path(path.partition("/checkpoints")[0], "plan.json").read_text())
    env = runpy.run_path("skirmish.py")["Skirmish"](**plan["env"]["source"]["args"])
    policy, taken = shapewright.load(path), []
    for seed in range(3):
        observations, infos = env.reset(seed=seed)
        act = policy.start(env, greedy=True)
        while env.agents:
            actions = act(observations, infos)
            taken += np.hstack([actions[agent] for agent in env.agents]).tolist()
            observations, *_, infos = env.step(actions)
    return taken


def match_returns(*players, **options):
    pairings = shapewright.match(*players, episodes=4, greedy=True, **options).pairings
    return {f"{row.player} | {row.opponent} | {row.seat}": row.mean_return for row in pairings}


@pytest.mark.parametrize("run", RUNS + JOBS)
def test_the_plan_opens_with_every_field(run):
    copy_stored(run)
    stored = json.loads(Path(run, "plan.json").read_text())
    assert holds(json.loads(RunFolder(Path(run)).plan().model_dump_json()), stored)


@pytest.mark.parametrize("path", [*RUNS, *JOBS, BEST])
def test_eval_gives_the_metrics_that_it_gave(path):
    copy_stored(path)
    assert_has(shapewright.evaluate(path), EXPECTED[path]["eval"])


@pytest.mark.parametrize("path", [*RUNS, *JOBS, BEST])
def test_the_policy_acts_as_it_did(path):
    copy_stored(path)
    assert greedy_actions(path) == pytest.approx(EXPECTED[path]["actions"], rel=1e-4, abs=1e-5)


@pytest.mark.trains
@pytest.mark.parametrize("run", RUNS)
def test_a_resumed_run_keeps_its_past_and_learns_what_it_learnt(run):
    copy_stored(run)
    borrowed = contents(f"{run}/borrowed")
    result = shapewright.resume(run, ONE_MORE_ITERATION)
    *earlier, added = lines(f"{run}/metrics.jsonl")
    assert earlier == lines(STORED / run / "metrics.jsonl")
    assert list(result.metrics) == [*earlier, added]
    assert borrowed.items() <= contents(f"{run}/borrowed").items()
    expected = dict(EXPECTED[run]["resumed"])
    if run == "iql_normalised":  # its converted rows now get the newest batch's statistics
        assert added["red/loss_value"] == pytest.approx(expected.pop("red/loss_value"), rel=0.01)
    assert_has(added, expected)


@pytest.mark.trains
def test_the_best_checkpoint_outlasts_a_worse_iteration():
    copy_stored(BEST)
    shapewright.resume("happo_best", ONE_MORE_ITERATION)
    assert_has(shapewright.evaluate(BEST), EXPECTED[BEST]["eval"])


@pytest.mark.trains
def test_the_pool_plays_as_it_did_before_and_after_a_resume():
    copy_stored("self_play")
    expected = EXPECTED["self_play"]["match"]
    assert match_returns("self_play", snapshots=9) == pytest.approx(expected, abs=1e-5)
    shapewright.resume("self_play", ONE_MORE_ITERATION)
    assert_has(match_returns("self_play", snapshots=9), expected)


@pytest.mark.trains
def test_the_sweep_resumes_and_learns_what_it_learnt(cli):
    copy_stored("sweep")
    status, printed = cli("resume", "sweep", "collector.total_frames=32")
    assert status == 0, printed
    for job in JOBS:
        *earlier, added = lines(f"{job}/metrics.jsonl")
        assert earlier == lines(STORED / job / "metrics.jsonl")
        assert_has(added, EXPECTED[job]["resumed"])


def test_a_match_seats_runs_checkpoints_and_a_sweeps_jobs():
    players = ["own_code", "init", BEST, *JOBS]
    copy_stored(*players)
    returns = match_returns("own_code", "init", BEST, "sweep")
    assert {row.partition(" | ")[0] for row in returns} == set(players)


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_a_report_has_the_score_of_every_run():
    copy_stored(*RUNS)
    shapewright.report(".", "report")
    with Path("report/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "eval/red/return"]
    scores = [EXPECTED[run]["eval"]["eval/red/return"] for run in RUNS]
    assert len(scores) == 12
    assert sorted(float(row["iqm"]) for row in rows) == pytest.approx(sorted(scores), rel=1e-4)


def test_the_recording_loads_with_the_rewards_that_were_paid_to_the_dead():
    copy_stored()
    assert {line["shapewright_format"] for line in lines("recording.json")} == {2}
    frames = frames_of(None, "one_group.yaml", "algorithm=bc", "dataset.path=recording.json")
    alive, rewards = frames["red.mask"], frames["next.red.reward"]
    assert (len(frames["starts"]), frames["starts"].sum(), alive.sum()) == (16, 4, 24)
    assert rewards[~alive].ravel().tolist() == [0.25] * 8
    assert rewards.sum() == pytest.approx(4.342178)
