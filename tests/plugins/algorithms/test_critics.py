"""What a centralised Q critic reads of the others' actions, and where its gradients go."""

import pytest
import torch

from experiments import box, checked, discrete, only, plan_of, run_and_compare, training, two_groups

NUMBERS = box(2, low=0, high=10)
FEW = "algorithm.updates=2"


@pytest.mark.parametrize(("name", "action"), [("maddpg", NUMBERS), ("masac", discrete(3))])
def test_by_default_it_reads_the_actions_of_teammates_and_other_groups(name, action):
    def inputs(*overrides):
        report = checked(two_groups(action, action), f"algorithm={name}", *overrides)
        assert not report.diagnostics
        return set(report.plan.learning["reds"].networks["critic"].inputs)

    assert {"reds.other_raw_actions", "blues.taken_action[*]"} <= inputs()
    assert "blues.taken_action[*]" not in inputs("algorithm.critic_actions=group")


def test_an_independent_critic_warns_only_if_it_is_told_to_read_actions():
    config = two_groups(NUMBERS, NUMBERS)
    assert not checked(config, "algorithm=iddpg").diagnostics
    assert only(checked(config, "algorithm=iddpg", "algorithm.critic_actions=all")).code == "S403"


@pytest.mark.trains
def test_it_reads_the_replayed_actions_of_the_living_and_then_the_target_actors():
    config = two_groups(
        NUMBERS,
        discrete(3, start=1),
        algorithm={"groups": {"blues": {"type": "sac", "critic": "centralised"}}},
    )
    config["env"]["args"]["dies"] = {"0": 1}
    with training(config, "algorithm=maddpg", FEW) as run:
        next(run.train())
        sample = next(run.source.samplers["reds"].samples(1))
        reds, blues = (run.learners[group] for group in ("reds", "blues"))
        for_reds, for_blues = reds._with_loss_inputs(sample), blues._with_loss_inputs(sample)
        assert torch.equal(
            for_reds["blues", "taken_action"].argmax(-1) + 1, sample["blues", "action"]
        )
        living = sample["reds", "mask"][..., None]
        assert not living.all()
        assert torch.allclose(
            for_blues["reds", "taken_action"],
            (sample["reds", "action"] / 5 - 1) * living,
            atol=1e-6,
        )
        after = for_blues["next"]
        due = reds.target_actor.outputs(after).tanh() * after["reds", "mask"][..., None]
        assert torch.allclose(after["reds", "taken_action"], due, atol=1e-6)

        values = reds.critic(for_reds, for_reds["reds", "raw_action"])
        for_reds["blues", "taken_action"] = for_reds["blues", "taken_action"].roll(1, -1)
        assert (reds.critic(for_reds, for_reds["reds", "raw_action"]) != values).all()


@pytest.mark.trains
@pytest.mark.parametrize(
    "critic", ["{type:mlp}", "{type:attention}", "{type:gnn,radius:99,position:observation}"]
)
def test_a_discrete_critic_reads_its_teammates_choices_and_not_its_own(critic):
    config = two_groups(discrete(3), discrete(2))
    with training(config, "algorithm=masac", f"model.groups.reds.critic={critic}", FEW) as run:
        next(run.train())
        learner = run.learners["reds"]
        sample = learner._with_loss_inputs(next(run.source.samplers["reds"].samples(1)))
        critic = type(learner.critics)(learner.context, shared=True)
        before = critic(sample)
        sample["reds", "taken_action"][:, 0] = sample["reds", "taken_action"][:, 0].roll(1, -1)
        assert (critic(sample) != before).any(-1).any(0).tolist() == [False, True]


@pytest.mark.trains
def test_a_team_critic_sends_each_agent_the_gradient_of_its_own_value_alone():
    with training(two_groups(NUMBERS, NUMBERS), "algorithm=maddpg", "model=attention", FEW) as run:
        next(run.train())
        learner = run.learners["reds"]
        sample = learner._with_loss_inputs(next(run.source.samplers["reds"].samples(1)))
        draws = sample["reds", "raw_action"].clone().requires_grad_()
        values = learner.critic(sample, draws)
        assert torch.allclose(values, learner.critic(sample, draws.detach()), atol=1e-6)
        (gradient,) = torch.autograd.grad(values[:, 0].sum(), draws)
        assert gradient.any(-1).any(0).tolist() == [True, False]
        assert (learner.critic(sample, draws.detach() * torch.tensor([[1], [0]])) != values)[
            :, 0
        ].all()


@pytest.mark.trains
@pytest.mark.parametrize("name", ["maddpg", "masac"])
def test_it_goes_with_recurrent_policies(name):
    plan = plan_of(two_groups(NUMBERS, NUMBERS), f"algorithm={name}", "model=lstm", FEW)
    assert {"reds.hidden", "blues.taken_action[*]"} <= set(
        plan.learning["reds"].networks["critic"].inputs
    )
    run_and_compare(plan)


@pytest.mark.trains
@pytest.mark.parametrize(("name", "action"), [("maddpg", NUMBERS), ("masac", discrete(3))])
def test_both_groups_learn_to_answer_a_cue(name, action):
    config = two_groups(action, action, envs=4, steps=16)
    for own in (config["specs"]["reds"], config["env"]["args"]["groups"]["reds"]):
        own["observation"] = discrete(2)
    config["env"]["target"] = "toy_envs.Signal"
    tuning = [
        "algorithm={updates:30,lr:5e-3}",
        "buffer.batch_size=64",
        "collector.total_frames=320",
    ]
    with training(config, f"algorithm={name}", FEW, *tuning, "eval.episodes=40") as run:
        metrics = list(run.train())[-1]
    assert min(metrics["eval/reds/return"], metrics["eval/blues/return"]) > 0.9
