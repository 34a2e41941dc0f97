"""What the first formats stored must open, whole, in every later version.

The first release wrote the fixtures, and they are never written anew. `format_1` is a tiny,
normalised run of IQL on CartPole with two recorded episodes. `format_1_runs` has runs of every
algorithm family, and a sweep. That they resume is tested with the pinned runs.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import GymEnv

import pinned
import shapewright
from datasets import frames_of
from experiments import ROOT, lines, plan_of
from shapewright.backend import checkpoints
from shapewright.backend.tensors import leaves
from shapewright.learning.trainer import Trainer
from shapewright.runs.folder import RunFolder
from shapewright.tracking import Sink

FIXTURE = ROOT / "tests/fixtures/format_1"


@pytest.fixture(autouse=True)
def _copied(_in_an_empty_folder, trusted):
    shutil.copytree(FIXTURE, "run")


@pytest.mark.parametrize("name", ["run", *pinned.STORED_RUNS])
def test_the_plan_opens_with_every_field(name):
    pinned.copy_stored(name)
    stored = json.loads(Path(name, "plan.json").read_text())
    assert stored["format_version"] == 1
    assert pinned.holds(json.loads(RunFolder(Path(name)).plan().model_dump_json()), stored)


@pytest.mark.trains
def test_the_checkpoint_restores_its_optimiser_and_its_buffer():
    state = checkpoints.newest(Path("run/checkpoints"), pytest.fail)[1]
    with Trainer(plan_of(None, "run/config.yaml"), Sink(), saved=state) as run:
        assert (run.learners.progress.frames, len(run.source.buffers[0])) == (32, 32)
        assert run.source.buffers[0].contents()["next", "agent", "reward"].sum() == 32
        moments = run.learners["agent"].state_dict()["optimiser"]["state"].values()
        assert {each["step"].item() for each in moments} == {4}
        seen = TensorDict({"agent": TensorDict({"observation": torch.ones(1, 1, 4)}, [1, 1])}, [1])
        values = run.learners["agent"].q.outputs(seen).flatten().tolist()
        assert values == pytest.approx([0.010281, 0.045861], rel=1e-4)
        assert torch.equal(torch.get_rng_state(), state["random"]["torch"])


@pytest.mark.parametrize("name", ["run", *pinned.STORED_RUNS])
def test_the_policy_scores_what_it_did(cli, name):
    pinned.copy_stored(name)
    found = json.loads(cli("eval", name, "--format", "json")[1])
    ((metric, score),) = [
        each for each in lines(f"{name}/metrics.jsonl")[-1].items() if each[0].startswith("eval/")
    ]
    assert found[metric] == pytest.approx(score, abs=1e-5)


@pytest.mark.parametrize("name", pinned.STORED_RUNS)
def test_the_policy_acts_as_it_did(name):
    pinned.copy_stored(name)
    taken = json.loads(Path("greedy_actions.json").read_text())[name]
    assert pinned.greedy_actions(name) == pytest.approx(taken, abs=1e-5)


@pytest.mark.trains
@pytest.mark.parametrize("name", pinned.STORED_RUNS)
def test_the_policy_scores_as_much_frozen_and_can_be_started_from(name):
    pinned.copy_stored(name)
    frozen = shapewright.evaluate(name, f"eval.policies.team={{type:frozen,run:{name}}}")
    assert frozen["eval/team/return"] == pytest.approx(
        shapewright.evaluate(name)["eval/team/return"]
    )
    data = RunFolder(Path(name)).plan().dataset
    moved = [f"dataset.path={Path(data.source.path).name}"] if data else []
    result = shapewright.run(f"{name}/config.yaml", f"init.run={name}", "logger=none", *moved)
    assert "is new" not in (result.folder / "init.txt").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_a_report_has_the_score_of_every_run(cli):
    shutil.copytree(pinned.STORED, "all", ignore=shutil.ignore_patterns("sweep"))
    assert cli("report", "all")[0] == 0
    with Path("all/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "eval/team/return"]
    scores = [json.loads(path.read_text())["score"] for path in Path("all").glob("*/outcome.json")]
    assert len(scores) == 12
    assert sorted(float(row["iqm"]) for row in rows) == pytest.approx(sorted(scores), rel=1e-4)


@pytest.mark.trains
def test_the_sweep_is_made_longer(cli):
    pinned.copy_stored("sweep")
    assert cli("resume", "sweep", "collector.total_frames=32")[0] == 0
    for job in "01":
        (first,) = lines(pinned.STORED / "sweep" / job / "metrics.jsonl")
        kept, added = lines(f"sweep/{job}/metrics.jsonl")
        assert (kept, added["frames"]) == (first, 32)


def test_the_buffers_dump_has_its_steps_and_its_priorities():
    dump = ROOT / "tests/fixtures/format_1_buffer"
    env = GymEnv("CartPole-v1", categorical_action_encoding=True)
    buffer = shapewright.ShapeSafeBuffer.from_env(
        env, capacity=24, batch_size=4, sampler="prioritized"
    )
    buffer.loads(dump)
    held = {key: tensor.tolist() for key, tensor in leaves(buffer.contents()).items()}
    assert held == json.loads((dump / "contents.json").read_text())
    assert buffer.sample()["index"].tolist() == [5] * 4


@pytest.mark.trains
def test_the_run_goes_on():
    result = shapewright.resume("run", "collector.total_frames=48")
    assert list(result.metrics[:2]) == lines(FIXTURE / "metrics.jsonl")
    assert result.metrics[2]["frames"] == 48


def test_the_recording_loads():
    frames = frames_of(None, "env=cartpole", "algorithm=bc", "dataset.path=run/dataset.json")
    assert (len(frames["starts"]), frames["starts"].sum()) == (18, 2)
    assert frames["next.agent.reward"].sum() == 18
