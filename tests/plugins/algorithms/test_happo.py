"""HAPPO updates one agent at a time, across groups, and schedules fall as they say."""

from copy import deepcopy

import pytest
import torch

import shapewright
from experiments import box, checked, clock, discrete, echo, only, training, two_groups
from shapewright_plugins.algorithms import HappoLearner


def weights(learners):
    return {
        (group, agent): torch.cat([w.detach().flatten() for w in copy.parameters()])
        for group, learner in learners.items()
        for agent, copy in enumerate(learner.actor.copies)
    }


@pytest.mark.trains
@pytest.mark.parametrize("model", ["auto", "gru", "attention"])
def test_each_agent_is_weighed_by_the_ratios_of_all_before_it(monkeypatch, model):
    turns, learn_agent = [], HappoLearner.learn_agent

    def watched(learner, sampler, agent, factor):
        before = weights(run.learners)
        ratios = learn_agent(learner, sampler, agent, factor)
        changed = [
            key for key, w in weights(run.learners).items() if not torch.equal(w, before[key])
        ]
        assert changed == [(learner.context.group, agent)]
        turns.append((changed[0], factor))
        return ratios

    monkeypatch.setattr(HappoLearner, "learn_agent", watched)
    config = two_groups(box(2, low=-1, high=1), discrete(4), envs=3, steps=3)
    config["env"]["args"]["dies"] = {"0": 1}
    with training(config, "algorithm=happo", "algorithm.lr=1e-2", f"model={model}") as run:
        next(run.train())
        expected = torch.ones(3, 3)
        for (group, agent), factor in turns:
            assert torch.allclose(factor.view(3, 3), expected, atol=1e-4)
            learner, own = run.learners[group], run.source.batch[group]
            outputs, _ = learner.actor.unroll(run.source.batch)
            log_prob = learner.policy.distribution_of(outputs, None).log_prob(own["raw_action"])
            expected *= torch.where(own["mask"], (log_prob - own["log_prob"]).exp(), 1)[..., agent]
    assert sorted(key for key, _ in turns) == [("blues", 0), ("reds", 0), ("reds", 1)]
    assert not torch.allclose(expected, torch.ones(3, 3), atol=0.01)


@pytest.mark.trains
def test_a_factor_of_0_leaves_an_actor_as_it_is_and_the_order_is_random(monkeypatch):
    order, learn_agent = [], HappoLearner.learn_agent

    def nullified(learner, sampler, agent, factor):
        order.append(agent)
        return learn_agent(learner, sampler, agent, 0 * factor)

    monkeypatch.setattr(HappoLearner, "learn_agent", nullified)
    overrides = ["algorithm=happo", "algorithm.entropy_coeff=0", "collector.total_frames=80"]
    with training(clock(), *overrides) as run:
        before = deepcopy(weights(run.learners))
        list(run.train())
        assert all(torch.equal(w, before[key]) for key, w in weights(run.learners).items())
    assert set(order[::2]) == {0, 1}


@pytest.mark.parametrize("override", ["algorithm.share_parameters=true", "buffer=agent_rows"])
def test_it_needs_its_own_weights_for_each_agent_and_the_teams_rows(override):
    config = echo({"observation": box(2), "action": discrete(2), "state": box(2)})
    assert only(checked(config, "algorithm=happo", override)).code == "S301"


@pytest.mark.trains
@pytest.mark.parametrize(
    ("schedule", "shares"), [("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25])]
)
def test_schedules(schedule, shares):
    def trained(*overrides):
        return shapewright.run(
            clock(), "collector.total_frames=30", "algorithm.lr=1e-3", *overrides
        ).metrics

    ppo = trained(f"algorithm.lr_schedule={schedule}", f"algorithm.entropy_schedule={schedule}")
    for metrics in (
        ppo,
        trained("algorithm=iql", "algorithm.updates=1", f"algorithm.lr_schedule={schedule}"),
    ):
        assert [1000 * each["team/lr"] for each in metrics] == pytest.approx(shares)
    assert [-100 * e["team/loss_entropy"] / e["team/entropy"] for e in ppo] == pytest.approx(shares)


def test_a_schedule_holds_over_a_presets_annealing():
    report = checked(None, "algorithm.lr_schedule=constant")
    assert not report.diagnostics
    assert report.plan.learning["archers"].recipe["lr_schedule"] == "constant"
