"""An update on several processes is that of one process on the joined batch."""

from functools import partial

import pytest
import torch

from experiments import box, discrete, echo, plan_of
from in_each_process import (
    collected,
    copied_and_compared,
    deviation_of,
    losses_after_an_update,
    saved_on_gpus,
    steps_taken,
    updated,
)
from launching import in_processes
from shapewright.backend.tensors import leaves
from shapewright.learning.buffer import shares
from shapewright.learning.trainer import Trainer
from shapewright.shapes.keys import nested
from shapewright.tracking import Sink

pytestmark = pytest.mark.trains
ENVS, STEPS, AGENTS = 6, 8, 3
FRAMES = ENVS * STEPS
CLASSES, NUMBERS = discrete(4), box(2, low=-1, high=1)
PPO = {"epochs": 2, "lr": 0.01}
REPLAY = {"updates": 1, "warmup_frames": 0, "lr": 0.01}
CASES = {
    "ippo": (CLASSES, PPO),
    "mappo, unshared, with value norm": (
        NUMBERS,
        PPO | {"critic": "centralised", "share_parameters": False, "normalize_values": True},
    ),
    "happo": (
        CLASSES,
        PPO | {"critic": "centralised", "share_parameters": False, "sequential": True},
    ),
    "iql with an added module": (
        CLASSES,
        REPLAY | {"type": "q_learning", "learner": "user_learners.WithHead"},
    ),
    "iql with reward norm": (CLASSES, REPLAY | {"type": "q_learning", "normalize_rewards": True}),
    "qmix": (CLASSES, REPLAY | {"type": "q_learning", "mixer": "qmix"}),
    "qplex": (CLASSES, REPLAY | {"type": "q_learning", "mixer": "qplex"}),
    "pqn": (CLASSES, PPO | {"type": "pqn"}),
    "mat": (CLASSES, PPO | {"type": "mat", "width": 8}),
    "facmac": (NUMBERS, REPLAY | {"type": "facmac"}),
    "maddpg": (NUMBERS, REPLAY | {"type": "ddpg", "critic": "centralised"}),
    "sac": (CLASSES, REPLAY | {"type": "sac"}),
}


def planned(action, algorithm, processes, **buffer):
    config = echo({"observation": box(5), "action": action}, agents=AGENTS, envs=ENVS, steps=STEPS)
    config |= {"algorithm": algorithm, "buffer": {"batch_size": FRAMES, **buffer}}
    return plan_of(config, f"distributed.processes={processes}", "collector.workers=0")


def with_deaths(batch, alive):
    batch = batch.clone()
    batch["team", "mask"] = alive
    batch["next", "team", "mask"] &= alive
    batch["next", "team", "reward"] = torch.randn(*alive.shape, 1) * alive[..., None]
    return batch


def assert_as_one(plans, alive, size):
    with Trainer(plans(1), Sink()) as run:
        batch = with_deaths(run.source.collector.collect(), alive)
    gradients, weights, metrics = updated(plans(1), batch)
    found = in_processes(partial(updated, plans(size), batch), size)
    assert gradients
    for own_gradients, own_weights, _ in found:
        torch.testing.assert_close(own_gradients, gradients, rtol=0, atol=1e-5)
        torch.testing.assert_close(own_weights, weights, rtol=1e-7, atol=1e-5)
    assert found[0][2] == pytest.approx(metrics, abs=1e-5)


def unevenly_alive():
    """Nine in ten are alive in the first envs, and two in ten in the last."""
    return torch.rand(ENVS, STEPS, AGENTS) < torch.linspace(0.9, 0.2, ENVS)[:, None, None]


@pytest.mark.parametrize("name", CASES)
def test_two_processes_update_as_one_with_the_dead_spread_unevenly(name):
    assert_as_one(partial(planned, *CASES[name]), unevenly_alive(), 2)


@pytest.mark.parametrize("name", ["ippo", "qmix"])
def test_one_of_three_processes_may_have_only_dead_agents(name):
    alive = unevenly_alive()
    alive[-2:] = False
    assert_as_one(partial(planned, *CASES[name]), alive, 3)


@pytest.mark.parametrize(
    ("name", "sampler", "steps"),
    [("ippo", {}, 6), ("ippo", {"slice_len": 2}, 6), ("sac", {"sampler": "prioritized"}, 3)],
)
def test_a_process_with_no_living_row_takes_as_many_steps(name, sampler, steps):
    rows = {"layout": ["env", "time", "agent"], "batch_size": 24, **sampler}
    plans, alive = partial(planned, *CASES[name], **rows), torch.ones(ENVS, STEPS, AGENTS).bool()
    alive[ENVS // 2 :] = False
    with Trainer(plans(1), Sink()) as run:
        batch = with_deaths(run.source.collector.collect(), alive)
    first, second = in_processes(partial(steps_taken, plans(2), batch))
    assert first == [True] * len(second)
    assert second == [False] * len(first)
    assert len(first) >= steps


def test_every_process_gets_ppos_kl_and_losses_of_the_whole_minibatch():
    plans = partial(planned, *CASES["ippo"])
    with Trainer(plans(1), Sink()) as run:
        batch = with_deaths(run.source.collector.collect(), unevenly_alive())
    first, second = in_processes(partial(losses_after_an_update, plans(2), batch))
    assert first == second == pytest.approx(losses_after_an_update(plans(1), batch), rel=1e-3)
    assert first["kl"] > 0


def test_any_function_of_masked_means_is_as_in_one_process():
    terms, weights = torch.randn(9, 2), torch.rand(9, 2) * (torch.arange(9) < 5)[:, None]
    for own in in_processes(partial(deviation_of, terms, weights), 3):
        torch.testing.assert_close(own, deviation_of(terms, weights))


def test_any_dtype_is_copied_and_another_dataset_is_refused():
    (first, said), (second, _) = in_processes(copied_and_compared)
    assert first[0].tolist() == second[0].tolist() == [7]
    assert "process 1 has another dataset than process 0" in said


@pytest.mark.parametrize("size", [2, 3])
def test_normalisers_episodes_and_evaluation_cover_all_processes(size):
    config = echo({"observation": box(5), "action": CLASSES}, envs=ENVS, steps=STEPS)
    config["env"] = {
        "library": "pettingzoo",
        "target": "toy_envs.Fortune",
        "metrics": {"luck": "sum"},
    }
    config |= {"transforms": [{"type": "normalize"}], "eval": {"episodes": 5}}
    words = [f"collector.total_frames={3 * FRAMES}", "collector.workers=0"]
    metrics, statistics, *_ = collected(plan_of(config, *words))
    plan = plan_of(config, *words, f"distributed.processes={size}")
    found = in_processes(partial(collected, plan), size)
    for own in found:
        torch.testing.assert_close(own[1], statistics, rtol=1e-9, atol=1e-9)
    names = ["frames", "collect/episodes", "team/return", "team/episode_length", "team/luck"]
    for ours, alone in zip(found[0][0], metrics, strict=True):
        assert [ours[name] for name in names] == pytest.approx([alone[name] for name in names])
    assert found[0][0][-1]["eval/team/return"] == pytest.approx(metrics[-1]["eval/team/return"])


@pytest.mark.parametrize(
    "buffer", [{}, {"layout": ["env", "time", "agent"], "sampler": "prioritized"}]
)
@pytest.mark.parametrize("batches", [1, 4])
def test_a_replay_buffer_splits_and_joins_without_a_change(buffer, batches):
    plans = partial(planned, *CASES["sac"], capacity=2 * FRAMES + ENVS, n_step=3, **buffer)

    def restored(plan, snapshot):
        with Trainer(plan, Sink()) as run:
            run.source.buffers[0].restore(snapshot)
            return run.source.buffers[0]

    def rows(held):
        """With their windows, as `[time, env, ...]`."""
        found = leaves(held[:]) | {
            "": held.snapshot()["sampler"].get("priorities", torch.zeros(len(held)))
        }
        return {
            key: each.unflatten(0, (held.shape[1], held.shape[0], -1))
            for key, each in found.items()
        }

    with Trainer(plans(1).model_copy(update={"iterations": batches}), Sink()) as run:
        list(run.train())
        whole, following = (
            run.source.buffers[0],
            run.source.collector.collect().select(
                *map(nested, leaves(run.source.buffers[0].contents()))
            ),
        )
    thirds = [
        restored(plans(3).per_process(), shares.split(whole.snapshot(), n, 3)) for n in range(3)
    ]
    for held, part in zip([whole, *thirds], [following, *following.chunk(3)], strict=True):
        held.extend(part)
    for n, third in enumerate(thirds):
        due = {key: each.chunk(3, 1)[n] for key, each in rows(whole).items()}
        torch.testing.assert_close(rows(third), due, rtol=0, atol=0)
    again = restored(plans(1), shares.merge([third.snapshot() for third in thirds]))
    for held in (whole, again):
        held.extend(following)
    torch.testing.assert_close(rows(again), rows(whole), rtol=0, atol=0)


def test_replay_buffers_on_gpus_are_joined_for_a_checkpoint():
    words = "env=navigation algorithm=masac algorithm={warmup_frames:0,updates:1} eval.episodes=0"
    counts = "collector={num_envs:2,frames_per_batch:8,total_frames:16} buffer.batch_size=8"
    plan = plan_of(None, *words.split(), *counts.split(), "device=cuda", "distributed.processes=2")
    whole, _ = in_processes(partial(saved_on_gpus, plan))
    assert whole["sizes"] == [2, 8]
    assert len(whole["columns"]["agents.observation"]) == 16
    assert len(whole["side"]["agents.observation"]) == whole["counts"][3]
