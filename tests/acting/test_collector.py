from contextlib import closing

import pytest
import torch
from torchrl.collectors import Collector

from experiments import clock, only, training
from generator import Generator
from shapewright import Fault
from shapewright.acting.batched import batched_env
from shapewright.backend.tensors import leaves
from shapewright.envs.placement import training_vector_env

pytestmark = pytest.mark.trains


def foreign(target, **args):
    return {"type": "torchrl", "target": target, "output": {}, "args": args}


def drawn(collect):
    torch.manual_seed(0)
    return [leaves(collect()) for _ in range(3)]


def assert_like_torchrls(config, *overrides):
    with training(config, *overrides) as run:
        ours = drawn(run.collector.collect)
    with training(config, *overrides) as run:
        policy, plan = run.learners.policy, run.learners.policy.plan
        vector_env = training_vector_env(plan, run.trace, plan.seed, run.learners.device)
        with closing(batched_env(plan, run.trace, plan.seed, vector_env)) as env:
            stock = Collector(
                env,
                policy,
                trust_policy=True,
                frames_per_batch=plan.frames_per_batch,
                track_traj_ids=False,
                auto_register_policy_transforms=False,
            )
            theirs = drawn(iter(stock).__next__)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(24))
def test_a_generated_configs_batches_are_those_of_torchrls_collector(seed):
    assert_like_torchrls(Generator(seed).case().config)


@pytest.mark.parametrize(
    "transform",
    [
        foreign("torchrl.envs.RewardScaling", loc=1, scale=0.1, in_keys=["team.reward"]),
        foreign("torchrl.envs.RewardSum", in_keys=["team.reward"], reset_keys=["_reset"]),
        foreign("torchrl.envs.FrameSkipTransform", frame_skip=2),
        {"type": "stack_frames", "n": 2},
    ],
)
def test_they_are_also_under_torchrls_transforms_and_with_episodes_of_unlike_lengths(transform):
    cast = {"type": "cast", "dtype": "float64"}
    assert_like_torchrls(None, "env=cartpole", *_overrides([cast, transform]))


def _overrides(transforms):
    text = str(transforms).replace("'", "").replace(" ", "").replace("team.", "agent.")
    return f"transforms={text}", "collector={num_envs:3,frames_per_batch:60}"


def test_a_batch_that_is_kept_is_not_written_to_again():
    with training(clock(steps=3)) as run:
        first = run.collector.collect()
        kept = first.clone()
        assert (run.collector.collect() != kept).any()
    assert (first == kept).all()


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda acts: acts | {"log_prob": acts["log_prob"][:, :1]}, "[2, 5, 1] float32"),
        (lambda acts: acts | {"log_prob": acts["log_prob"].double()}, "[2, 5, 2] float64"),
        (lambda acts: {k: v for k, v in acts.items() if k != "log_prob"}, "missing"),
    ],
)
def test_a_later_step_is_never_broadcast_cast_or_left_out(spoil, found, monkeypatch):
    with training(clock()) as run:
        run.collector.collect()
        policy = run.learners["team"].policy
        act = policy.act
        monkeypatch.setattr(policy, "act", lambda step, explore: spoil(act(step, explore=explore)))
        with pytest.raises(Fault) as caught:
            run.collector.collect()
    assert f"at `collector`, `team.log_prob` is {found}" in only(caught.value).message
