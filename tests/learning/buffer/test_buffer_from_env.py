"""The buffer in a user's own TorchRL script."""

import multiprocessing

import pettingzoo
import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, PettingZooWrapper, SerialEnv

from shapewright import Fault, ShapeSafeBuffer

AGENT_ROWS = ["env", "time", "agent"]


def kaz(archers, knights=0):
    env = pettingzoo.make(
        "parallel",
        "butterfly/knights_archers_zombies-v11",
        num_archers=archers,
        num_knights=knights,
        obs_method="vector-masked",
    )
    groups = {
        f"{kind}s": [a for a in env.possible_agents if kind in a] for kind in ("archer", "knight")
    }
    return PettingZooWrapper(env, group_map={k: v for k, v in groups.items() if v}, use_mask=True)


def batches(env, frames, count=2):
    collector = Collector(
        env,
        frames_per_batch=frames,
        total_frames=count * frames,
        auto_register_policy_transforms=False,
    )
    return list(collector)


@pytest.mark.parametrize(("envs", "steps"), [(None, 1), (None, 4), (1, 1), (2, 4)])
def test_one_archer_from_a_stock_collector(envs, steps):
    env = SerialEnv(envs, lambda: kaz(1)) if envs else kaz(1)
    buffer = ShapeSafeBuffer.from_env(
        env, group="archers", layout=AGENT_ROWS, capacity=100, batch_size=64
    )
    collected = batches(env, (envs or 1) * steps)
    for batch in collected:
        buffer.extend(batch)
    assert len(buffer) == 2 * (envs or 1) * steps
    assert buffer.sample().batch_size == (64,)
    assert buffer.sample()["archers", "observation"].shape == (64, 22, 11)
    key = ("next", "archers", "observation")
    whole = torch.cat(collected, -1).reshape(envs or 1, -1)
    assert torch.equal(buffer.contents()[key], whole[key])


def test_it_stores_one_group_and_the_extra_keys():
    env = kaz(2, 1)
    buffer = ShapeSafeBuffer.from_env(
        env, group="archers", layout=AGENT_ROWS, capacity=9, batch_size=5, prefetch=1,
        extra_keys=[("archers", "value")], device="cpu", pin_memory=True,
    )  # fmt: skip
    first, second = batches(env, 3)
    for batch in (first, second):
        batch["archers", "value"] = torch.ones(3, 2, 7)
    buffer.extend(first)
    sample = buffer.sample()
    assert sample["archers", "value"].shape == (5, 7)
    assert set(sample.keys()) == {"archers", "next"}

    with pytest.raises(Fault, match=r"lacks `archers\.value`"):
        buffer.extend(second.exclude(("archers", "value")))
    with pytest.raises(Fault, match="has `surprise`"):
        buffer.extend(second.copy().set("surprise", torch.ones(3)))
    assert len(buffer) == 6
    buffer.extend(second.set(("archers", "logits"), torch.ones(3, 2, 6)))
    assert len(buffer) == 12


def test_an_env_without_groups_is_one_agent():
    env = GymEnv("CartPole-v1")
    buffer = ShapeSafeBuffer.from_env(env, layout=AGENT_ROWS, capacity=100, batch_size=3)
    (batch,) = batches(env, 80, 1)
    buffer.extend(batch)
    assert batch["next", "done"].any()
    assert torch.equal(buffer.contents()["next", "observation"][0], batch["next", "observation"])
    assert buffer.shape == (1, 80, 1)


def test_a_loaded_buffer_takes_further_stock_batches(tmp_path):
    env = GymEnv("CartPole-v1")
    first, second = (
        ShapeSafeBuffer.from_env(
            env, capacity=100, batch_size=5, extra_keys=[("collector", "traj_ids")]
        )
        for _ in range(2)
    )
    earlier, later = batches(env, 10)
    first.extend(earlier)
    first.dumps(tmp_path / "saved")
    second.loads(tmp_path / "saved")
    assert len(list(second.epoch())) == 2
    second.extend(later)
    key = ("collector", "traj_ids")
    assert torch.equal(second.contents()[key][0], torch.cat([earlier, later])[key])


def test_a_misspelt_group_is_offered_the_right_one():
    with pytest.raises(Fault, match="did you mean `archers`"):
        ShapeSafeBuffer.from_env(kaz(1), group="archer", capacity=10)


def test_a_buffer_that_a_collector_has_shared_refuses_its_workers_writes(capfd):
    env = GymEnv("CartPole-v1")
    buffer, (batch,) = ShapeSafeBuffer.from_env(env, capacity=20).share(), batches(env, 5, 1)
    worker = multiprocessing.get_context("fork").Process(target=buffer.extend, args=(batch,))
    worker.start()
    worker.join()
    assert worker.exitcode == 1
    assert "only the process that has the buffer can write" in capfd.readouterr().err
    assert len(buffer.extend(batch)) == 5
