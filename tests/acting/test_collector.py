from contextlib import closing
from functools import partial

import pytest
import torch
import torchrl.envs
from torchrl.collectors import Collector

from acting import TorchRlEnv, act
from experiments import box, clock, discrete, only, training, two_groups
from shapewright import Fault
from shapewright.backend.tensors import leaves
from shapewright.envs.placement import training_vector_env

pytestmark = pytest.mark.trains

CARTPOLE = ["env=cartpole", "collector={num_envs:3,frames_per_batch:60}"]


def three_batches(collect):
    torch.manual_seed(0)
    return [leaves(collect()) for _ in range(3)]


def assert_like_torchrls(config, *overrides, transforms=()):
    with training(config, *overrides) as run:
        ours = three_batches(run.source.collector.collect)
        plan = run.learners.plan
        with closing(training_vector_env(plan, run.trace, plan.seed, run.learners.device)) as envs:
            chain = torchrl.envs.Compose(*transforms)
            stock = Collector(
                torchrl.envs.TransformedEnv(TorchRlEnv(envs, plan), chain),
                partial(act, run.learners.policy, explore=True),
                trust_policy=True,
                frames_per_batch=plan.frames_per_batch,
                track_traj_ids=False,
                auto_register_policy_transforms=False,
            )
            theirs = three_batches(iter(stock).__next__)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    "config",
    [
        clock(agents=3, envs=3, steps=3, length=4, dies={"1": 2}),
        clock(agents=1, envs=1, steps=1),
        two_groups(box(2, low=-1, high=1), discrete(3), steps=7),
    ],
)
def test_batches_are_those_of_torchrls_collector(config):
    assert_like_torchrls(config)


@pytest.mark.parametrize(
    "chain",
    [
        {"RewardScaling": {"loc": 1, "scale": 0.1, "in_keys": [["agent", "reward"]]}},
        {"RewardSum": {"in_keys": [["agent", "reward"]], "reset_keys": ["_reset"]}},
        {
            "ObservationNorm": {"loc": 1, "scale": 2, "in_keys": [["agent", "observation"]]},
            "FrameSkipTransform": {"frame_skip": 2},
        },
    ],
)
def test_torchrls_transforms_act_as_in_its_own_env_with_episodes_of_unequal_length(chain):
    def built(name, args):
        keys = {"in_keys": [tuple(key) for key in args["in_keys"]]} if "in_keys" in args else {}
        return getattr(torchrl.envs, name)(**args | keys)

    items = [{"type": "torchrl", "target": n, "output": {}, "args": a} for n, a in chain.items()]
    override = "transforms=" + str(items).replace("'", "").replace(" ", "")
    assert_like_torchrls(None, *CARTPOLE, override, transforms=map(built, chain, chain.values()))


def test_a_batch_that_is_kept_is_not_written_to_again():
    with training(clock(steps=3)) as run:
        first = run.source.collector.collect()
        kept = first.clone()
        assert (run.source.collector.collect() != kept).any()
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
        run.source.collector.collect()
        policy = run.learners["team"].policy
        act = policy.act
        monkeypatch.setattr(policy, "act", lambda step, explore: spoil(act(step, explore=explore)))
        with pytest.raises(Fault) as caught:
            run.source.collector.collect()
    assert f"at `collector`, `team.log_prob` is {found}" in only(caught.value).message


@pytest.mark.parametrize("keep", [torch.detach, lambda tensor: tensor[1:].numpy()])
def test_a_batchs_memory_is_reused_only_once_no_view_of_it_is_left(keep):
    with training(None, *CARTPOLE) as run:
        collect = run.source.collector.collect
        key = *run.learners.plan.groups, "observation"
        tensor = collect()[key]
        address, view = tensor.data_ptr(), keep(tensor)
        values = view.tolist()
        del tensor
        assert address not in [collect()[key].data_ptr() for _ in range(2)]
        assert view.tolist() == values
        del view
        assert collect()[key].data_ptr() == address
