"""A file that samples has the policy's distribution, and uses the runtime's own generator."""

from math import log

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Categorical, Normal

import shapewright
from experiments import box, discrete, echo
from exports import runner
from shapewright.acting.distributions import MultiCategorical
from shapewright.acting.export.noise import Noise

ROWS = 20_000
SAC = ["algorithm=isac", "algorithm.updates=1", "algorithm.warmup_frames=0"]
PROBS = torch.tensor([0.1, 0.0, 0.9])


def sampled(action, values, file, *overrides, mask=None):
    """Returns two batches of the actions of a policy whose network always gives `values`."""
    specs = {"observation": box(1), "action": action}
    inputs = {"observation": np.zeros((ROWS // 2, 2, 1), np.float32)}
    if mask:
        specs["action_mask"] = {"kind": "binary", "shape": [len(mask)]}
        inputs["action_mask"] = np.tile(np.array(mask, np.int8), (ROWS // 2, 2, 1))
    model = {"type": "module", "target": "exports.Constant", "args": {"values": values}}
    folder = shapewright.run(echo(specs, model=model), *overrides, "algorithm.lr=1e-12").folder
    assert shapewright.export(folder, file, sample=True).samples
    run = runner(file)
    first, second = run(inputs), run(inputs)
    assert (first != second).any()
    assert (first[:, 0] != first[:, 1]).any()
    return first.reshape(ROWS, -1)


@pytest.mark.parametrize(
    ("distribution", "mean", "std"),
    [
        (Categorical(PROBS.expand(ROWS, 3)), 1.8, 0.6),
        (MultiCategorical(PROBS.log().expand(ROWS, 1, 3)), 1.8, 0.6),
        (Bernoulli(torch.full([ROWS], 0.2)), 0.2, 0.4),
        (Normal(torch.full([ROWS], 3.0), 0.5), 3, 0.5),
    ],
)
def test_rewritten_sampling_keeps_the_distribution(distribution, mean, std):
    with Noise() as noise:
        values = distribution.sample().float()
    with Noise(noise.tensors):
        assert torch.equal(distribution.sample().float(), values)
    assert (values.mean().item(), values.std().item()) == pytest.approx((mean, std), abs=0.02)


@pytest.mark.parametrize("uniform", [0.0, 1.0])
def test_extreme_noise_never_gives_an_impossible_action(uniform):
    with Noise([torch.full((1, 2), uniform)]):
        assert Categorical(torch.tensor([0.0, 1.0])).sample() == 1


# onnxruntime cannot be seeded from here, so each tolerance is at least six standard errors.


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore:warning.S7")
class TestFiles:
    @pytest.mark.parametrize("file", ["p.onnx", "p.pt2"])
    def test_masked_choices(self, file):
        action, logits = {"kind": "multi_categorical", "nvec": [2, 3]}, [0, log(3), 9, 0, log(4)]
        actions = sampled(action, logits, file, mask=[1, 1, 0, 1, 1])
        assert set(actions[:, 1]) == {1, 2}
        shares = np.bincount(actions[:, 0] * 2 + actions[:, 1] - 1) / ROWS
        assert shares == pytest.approx([0.05, 0.2, 0.15, 0.6], abs=0.025)

    def test_bits(self):
        actions = sampled({"kind": "binary", "shape": [2]}, [0, log(9)], "p.onnx")
        assert actions.mean(0) == pytest.approx([0.5, 0.9], abs=0.025)

    def test_a_clipped_gaussian(self):
        actions = sampled(box(2, low=0, high=10), [0, 1, 0.5 + log(0.1), 0.5], "p.onnx")
        assert (actions[:, 0].mean(), actions[:, 0].std()) == pytest.approx((5, 0.5), abs=0.025)
        assert (actions[:, 1].max(), (actions[:, 1] == 10).mean()) == pytest.approx(
            (10, 0.5), abs=0.025
        )

    def test_sacs_masked_classes(self):
        actions = sampled(discrete(3), [9, 0, log(3)], "p.onnx", *SAC, mask=[0, 1, 1])
        assert (actions.min(), (actions == 2).mean()) == pytest.approx((1, 0.75), abs=0.025)

    def test_sacs_squashed_gaussian(self):
        actions = sampled(box(1, low=-1, high=1), [0.5, log(0.3)], "p.onnx", *SAC)
        unsquashed = np.arctanh(actions)
        assert (unsquashed.mean(), unsquashed.std()) == pytest.approx((0.5, 0.3), abs=0.015)


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore:warning.S7")
def test_a_file_acts_in_the_way_that_scored_better(cli):
    """Only action 11 ends an episode of the corridor, and the greedy action is 0."""
    values = [0.1] + [0] * 11
    config = {
        "agents": {"walker": 1},
        "env": {"library": "gymnasium", "target": "toy_envs.Corridor"},
        "specs": {"walker": {"observation": discrete(13), "action": discrete(12)}},
        "model": {"type": "module", "target": "exports.Constant", "args": {"values": values}},
        "algorithm": {"lr": 1e-12},
        "collector": {"num_envs": 2, "frames_per_batch": 10, "total_frames": 10},
        "eval": {"episodes": 4, "max_steps": 40},
    }
    folder = shapewright.run(config, "logger=none").folder
    observations = {"observation": np.zeros((500, 1), np.int64)}
    for flags, printed, classes in [([], "It samples", 12), (["--greedy"], "greedy actions", 1)]:
        assert printed in cli("export", folder, "--out", "p.pt2", *flags)[1]
        assert len(np.unique(runner("p.pt2")(observations))) == classes


@pytest.mark.trains
def test_a_policy_that_is_not_stochastic_cannot_sample(cli):
    config = echo({"observation": box(1), "action": discrete(2)})
    folder = shapewright.run(config, "algorithm=iql", "algorithm.updates=1").folder
    status, output = cli("export", folder, "--sample")
    assert (status, "`team` is not stochastic" in output) == (1, True)
    assert not shapewright.load(folder).module().samples
