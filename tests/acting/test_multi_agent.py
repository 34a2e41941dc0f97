import torch

from experiments import box, clock, discrete, echo, plan_of
from shapewright.acting.evaluation import evaluate, evaluation_env, rollout
from shapewright.acting.multi_agent import MultiAgentPolicy, random_policy
from shapewright.acting.transforms import Preprocessor


def played(policy):
    with evaluation_env(policy, 0) as env:
        return torch.stack([step["team"] for step, _ in rollout(env, policy, 5)])


def test_a_policy_needs_no_learner_and_no_network():
    class Scripted:
        def act(self, observations, *, explore):
            return {"action": torch.full(observations["team"].shape, 3)}

    preprocess = Preprocessor((), torch.device("cpu"))
    policy = MultiAgentPolicy(plan_of(clock()), {"team": Scripted()}, preprocess)
    assert played(policy)["action"].unique().tolist() == [3]
    assert evaluate(policy, sample=False, episodes=1).groups["team"].returns.tolist() == [[5, 5]]


def test_the_random_policy_takes_every_legal_action_and_no_other():
    mask = {"kind": "binary", "shape": [4]}
    specs = {"observation": box(1), "action": discrete(4), "action_mask": mask}
    steps = played(random_policy(plan_of(echo(specs, envs=8))))
    assert not steps["action_mask"].all()
    assert steps["action_mask"].gather(-1, steps["action"][..., None]).all()
    assert steps["action"].unique().tolist() == [0, 1, 2, 3]
