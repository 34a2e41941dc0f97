"""The check before a file is written excuses rounding, and nothing else."""

from pathlib import Path

import pytest
import torch

import shapewright
from experiments import box, discrete, echo
from shapewright.acting.export import env_format
from shapewright.acting.export.verification import Example, verify

pytestmark = [pytest.mark.trains, pytest.mark.filterwarnings("ignore:warning.S7")]


def constant(action, values):
    model = {"type": "module", "target": "exports.Constant", "args": {"values": values}}
    config = echo({"observation": box(1), "action": action}, model=model)
    return shapewright.run(config, "algorithm.lr=1e-12").folder


def check_with_one_change(folder, value):
    """Checks outputs of 2,000 numbers, of which all but one are right."""
    module = shapewright.load(folder).module(sample=False)
    inputs = {"observation": torch.zeros(1000, 2, 1)}
    expected = module(*inputs.values())
    found = expected.clone()
    found[7, 1] = value
    verify(module, [Example(inputs, [], [expected])], lambda inputs, noise: [found])


def test_one_other_action_passes_only_if_it_is_tied_with_the_best():
    folder = constant(discrete(3), [1.000001, 1, 0.999])
    check_with_one_change(folder, 1)
    with pytest.raises(shapewright.Fault, match="`action` differs"):
        check_with_one_change(folder, 2)


def test_the_tolerance_follows_a_narrow_range():
    folder = constant(box(1, low=0, high=1e-4), [0, 0])
    check_with_one_change(folder, 5.0001e-5)
    with pytest.raises(shapewright.Fault, match="`action` differs"):
        check_with_one_change(folder, 5.1e-5)


def test_a_fault_in_the_exports_own_encoding_is_caught(monkeypatch):
    folder = constant(discrete(3), [1, 0, 0])
    monkeypatch.setattr(env_format.EnvFormat, "encode", lambda self, action: action + 1)
    with pytest.raises(shapewright.Fault, match="`action` differs"):
        shapewright.export(folder, "p.pt2", sample=False)


@pytest.mark.parametrize(("algorithm", "sample"), [("iddpg", False), ("isac", None)])
def test_a_file_of_a_random_network_is_not_written(algorithm, sample):
    model = {"type": "module", "target": "user_modules.AlwaysDropping"}
    config = echo({"observation": box(2), "action": box(1, low=-1, high=1)}, model=model)
    overrides = [f"algorithm={algorithm}", "algorithm.updates=1", "algorithm.warmup_frames=0"]
    folder = shapewright.run(config, *overrides).folder
    with pytest.raises(shapewright.Fault, match="acts differently"):
        shapewright.export(folder, "p.pt2", sample=sample)
    assert not Path("p.pt2").exists()
