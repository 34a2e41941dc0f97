"""What the first formats stored must open, whole, in every later version.

The fixture is `env=cartpole algorithm=iql`, tiny and normalised, and two episodes that it recorded.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict

import shapewright
from datasets import frames_of
from experiments import ROOT, lines
from shapewright.api.folder import RunFolder
from shapewright.runtime import checkpoints
from shapewright.runtime.training import Training
from shapewright.tracking import Sink

FIXTURE = ROOT / "tests/fixtures/format_1"


@pytest.fixture(autouse=True)
def _copied(_in_an_empty_folder):
    shutil.copytree(FIXTURE, "run")


def test_the_plan_opens_with_every_field():
    stored = json.loads(Path("run/plan.json").read_text())
    assert stored["format_version"] == 1
    assert json.loads(RunFolder(Path("run")).plan().model_dump_json()) == stored


def test_the_checkpoint_restores_its_optimiser_and_its_buffer():
    state = checkpoints.newest(Path("run/checkpoints"), pytest.fail)[1]
    with Training(RunFolder(Path("run")).plan(), Sink(), saved=state) as run:
        assert (run.team.progress.frames, len(run.buffers[0])) == (32, 32)
        assert run.buffers[0].contents()["next", "agent", "reward"].sum() == 32
        moments = run.team.learners["agent"].parts()["optimiser"].state.values()
        assert {each["step"].item() for each in moments} == {4}
        seen = TensorDict({"agent": TensorDict({"observation": torch.ones(1, 1, 4)}, [1, 1])}, [1])
        values = run.team.learners["agent"].values.network.outputs(seen).flatten().tolist()
        assert values == pytest.approx([0.010281, 0.045861], rel=1e-4)
        assert torch.equal(torch.get_rng_state(), state["random"]["torch"])


def test_the_policy_scores_what_it_did(cli):
    found = json.loads(cli("eval", "run", "--format", "json")[1])
    assert found["eval/agent/return"] == lines("run/metrics.jsonl")[-1]["eval/agent/return"]


def test_the_run_goes_on():
    result = shapewright.resume("run", "collector.total_frames=48")
    assert list(result.metrics[:2]) == lines(FIXTURE / "metrics.jsonl")
    assert result.metrics[2]["frames"] == 48


def test_the_recording_loads():
    frames = frames_of(None, "env=cartpole", "algorithm=bc", "dataset.path=run/dataset.json")
    assert (len(frames["starts"]), frames["starts"].sum()) == (18, 2)
    assert frames["next.agent.reward"].sum() == 18
