"""Each example of a user's method is short, passes every check, and trains."""

import pytest

import shapewright
from experiments import ROOT

EXAMPLES = {
    "attention_mixer": "loss_value",
    "auxiliary_prediction": "loss_prediction",
    "random_network_distillation": "intrinsic_reward",
    "recurrent_communication": "loss_objective",
}
SHORT = ["collector={num_envs:4,frames_per_batch:64,total_frames:128}", "eval.episodes=0"]


def test_every_example_is_listed():
    assert {path.parent.name for path in ROOT.glob("examples/*/experiment.yaml")} == {*EXAMPLES}


@pytest.mark.trains
@pytest.mark.parametrize(("name", "metric"), EXAMPLES.items())
def test_it_passes_and_trains(name, metric):
    (code,) = (ROOT / "examples" / name).glob("*.py")
    assert len(code.read_text().splitlines()) < 60
    config = code.with_name("experiment.yaml")
    assert shapewright.check(config, build=True).diagnostics == ()
    first, second = shapewright.run(config, *SHORT, "buffer.batch_size=32", "logger=none").metrics
    assert first[f"agents/{metric}"] != second[f"agents/{metric}"]
