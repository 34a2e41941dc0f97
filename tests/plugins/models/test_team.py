"""The team models read living teammates, which a model for one agent cannot."""

import pytest
import torch

import shapewright
from experiments import box, checked, discrete, experiment, only, plan_of
from shapewright.learning.modules import build_network

SPECS = {"observation": {"bit": discrete(2), "place": box(1, low=0, high=9)}, "action": discrete(2)}
NEAR = {"type": "gnn", "radius": 1, "position": "observation.place"}


def whisper(model, agents=2, **sections):
    config = experiment(
        "", SPECS, agents=agents, args={"agents": agents}, envs=8, steps=16, model=model, **sections
    )
    config["env"]["target"] = "user_code.Whisper"
    return config


@pytest.mark.trains
@pytest.mark.parametrize(
    ("model", "agents", "solves"),
    [
        ({"type": "attention"}, 2, True),
        ({"type": "gnn"}, 2, True),
        ({"type": "mlp"}, 2, False),
        (NEAR, 4, True),
        ({"type": "gnn"}, 4, False),
    ],
)
def test_only_a_team_model_names_a_partners_bit(model, agents, solves):
    overrides = ["algorithm.lr=3e-3", "collector.total_frames=2560", "eval.episodes=200"]
    score = shapewright.run(whisper(model, agents), *overrides).score
    assert score == 1 if solves else score < 0.9


@pytest.mark.parametrize("model", [{"type": "attention", "layers": 2}, {"type": "gnn"}, NEAR])
def test_they_pass_the_trial_and_treat_all_agents_alike(model):
    report = shapewright.check(whisper(model, 4), build=True)
    assert not report.diagnostics
    network = build_network(report.plan.learning["team"].networks["actor"], 4)
    inputs, order = (torch.randint(2, (5, 4)), 2 * torch.rand(5, 4, 1)), [2, 0, 3, 1]
    alive = torch.tensor([True, False, True, True]).repeat(5, 1)
    moved = network(*(x[:, order] for x in inputs), alive=alive[:, order])
    assert torch.allclose(moved, network(*inputs, alive=alive)[:, order], atol=1e-6)


def test_a_teammate_is_read_up_to_the_radius():
    network = build_network(plan_of(whisper(NEAR, 3)).learning["team"].networks["actor"], 3)
    places, alive = torch.tensor([[[0.0], [1.0], [1.01]]]), torch.ones(1, 3, dtype=torch.bool)

    def first_output(*bits):
        return network(torch.tensor([bits]), places, alive=alive)[0, 0]

    assert torch.equal(first_output(0, 0, 0), first_output(0, 0, 1))
    assert not torch.equal(first_output(0, 0, 0), first_output(0, 1, 0))


def test_a_centralised_critic_with_a_radius_still_reads_everyone():
    critic = plan_of(whisper(NEAR), "algorithm=mappo").learning["team"].networks["critic"]
    assert "team.observation.bit[*]" in critic.inputs


@pytest.mark.parametrize(
    ("model", "key", "words"),
    [
        ({"type": "gnn", "radius": 1}, "model.radius", "needs a `position`"),
        (NEAR | {"radius": None}, "model.position", "without a `radius`"),
        (NEAR | {"position": "observation.plase"}, "model.position", "no leaf"),
        (NEAR | {"position": "observation.bit"}, "model.position", "no distances"),
        (NEAR | {"coordinates": [1]}, "model.coordinates", "no number 1"),
        ({"critic": {"type": "attention", "heads": 5}}, "model.critic.heads", "does not divide"),
    ],
)
def test_a_mistake_is_found_at_its_key(model, key, words):
    found = only(checked(whisper(model)))
    assert (found.code, found.key, words in found.message) == ("S302", key, True)
