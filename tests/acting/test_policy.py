import torch

from acting import played, trace_for
from experiments import box, clock, discrete, echo, plan_of
from shapewright.acting.evaluation import evaluate
from shapewright.acting.policy import RunPolicy, random_policy


def test_a_policy_needs_no_learner_and_no_network():
    class Scripted:
        def act(self, observations, *, explore):
            return {"action": torch.full(observations["team"].shape, 3)}

    plan = plan_of(clock(), "algorithm=iql")  # which plans no outputs besides the action
    policy = RunPolicy(plan, {"team": Scripted()})
    assert played(policy, 5)["team.action"].unique().tolist() == [3]
    result = evaluate(policy, None, trace_for(plan), sample=False, episodes=1)
    assert result.groups["team"].returns.tolist() == [[5, 5]]


def test_the_random_policy_takes_every_legal_action_and_no_other():
    mask = {"kind": "binary", "shape": [4]}
    specs = {"observation": box(1), "action": discrete(4), "action_mask": mask}
    steps = played(random_policy(plan_of(echo(specs, envs=8))), 5)
    assert not steps["team.action_mask"].all()
    assert steps["team.action_mask"].gather(-1, steps["team.action"][..., None]).all()
    assert steps["team.action"].unique().tolist() == [0, 1, 2, 3]
