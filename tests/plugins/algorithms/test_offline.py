"""Offline algorithms learn, and recorded episodes come back as they were."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import shapewright
from acting import act
from datasets import BEST, assert_holds, batch, offline, recorded, saved, thirteen_states
from experiments import (
    box,
    clock,
    discrete,
    echo,
    lines,
    only,
    plan_of,
    run_and_compare,
    training,
    written,
)
from soundness import Generator, learnt_offline

pytestmark = pytest.mark.trains


def best_actions(run, observations):
    seen = TensorDict({"observation": observations[:, None]}, [len(observations), 1])
    return act(run.learners.policy, TensorDict({"team": seen}, [len(observations)]))[
        "team", "action"
    ][:, 0]


@pytest.mark.parametrize(("algorithm", "right"), [("crr", 13), ("cql", 13), ("bc", 0)])
def test_the_best_policy_is_recovered_from_mostly_random_play_but_not_by_cloning(algorithm, right):
    _, specs = thirteen_states()
    config = offline(specs, algorithm=algorithm, updates=500)
    sizes = [
        "buffer.batch_size=128",
        "model.hidden=[64]",
        "buffer.capacity=4000",
        "algorithm.lr=3e-3",
    ]
    with training(config, *sizes, *["algorithm.conservatism=0.05"] * (algorithm == "cql")) as run:
        list(run.train())
        assert (best_actions(run, torch.arange(13)) == torch.tensor(BEST)).sum() == right


@pytest.mark.parametrize(("algorithm", "aim"), [("bc", 0), ("crr", 1), ("cql", 1)])
def test_continuous_actions_move_from_the_datas_mean_to_what_pays(algorithm, aim):
    rng = np.random.default_rng(0)
    cues, actions = rng.choice([-1.0, 1.0], (800, 1)), rng.uniform(-2, 2, 800)
    columns = {"obs": cues.tolist(), "new_obs": cues.tolist(), "actions": actions.tolist()}
    rewards = -np.abs(actions - cues[:, 0])
    saved(batch(800, **columns, rewards=rewards.tolist(), dones=[True] * 800))
    specs = {"observation": box(1), "action": box(1, low=-2, high=2)}
    config = offline(specs, algorithm=algorithm, updates=300, actions="env")
    with training(
        config, "buffer.batch_size=64", "model.hidden=[32,32]", "algorithm.lr=5e-3"
    ) as run:
        assert "held_out/team/action_error" in list(run.train())[-1]
        found = best_actions(run, torch.tensor([[-1.0], [1.0]]))[:, 0]
    assert found.tolist() == pytest.approx([-aim, aim], abs=0.35)


@pytest.mark.parametrize("algorithm", ["crr", "cql"])
def test_a_later_reward_decides_an_earlier_move(algorithm):
    """Action 0 pays 0.3 at once. Action 1 pays nothing, and leads to where any action pays 1."""
    columns = {"obs": [0, 0, 1], "new_obs": [1, 1, 1], "rewards": [0.3, 0, 1], "dones": [1, 0, 1]}
    saved(
        *[
            batch(**columns, actions=[0, 1, n % 2], eps_id=[2 * n, 2 * n + 1, 2 * n + 1])
            for n in range(20)
        ]
    )
    specs = {"observation": discrete(2), "action": discrete(2)}
    with training(offline(specs, algorithm=algorithm, updates=300), "algorithm.tau=0.1") as run:
        list(run.train())
        assert best_actions(run, torch.tensor([0])).tolist() == [1]


@pytest.mark.parametrize("sampler", ["uniform", "prioritized", "slice"])
def test_held_out_episodes_are_scored_and_never_drawn(sampler):
    saved(*[batch(4, eps_id=[n] * 4, rewards=[n] * 4) for n in range(10)])
    config = offline(held_out=0.2)
    with training(config, f"buffer.sampler={sampler}") as run:
        (metrics,) = run.train()
        drawn = torch.cat(
            [
                each["next", "team", "reward"].flatten()
                for each in run.source.samplers["team"].samples(20)
            ]
        )
        scored = run.source.samplers["team"].withheld(99)["next", "team", "reward"].flatten()
    assert len(scored) == metrics["dataset/held_out_steps"] == 8
    assert set(drawn.tolist()) == set(range(10)) - set(scored.tolist())
    assert [metrics[f"dataset/{name}"] for name in ("steps", "episodes", "reward_sum")] == [
        40,
        10,
        180,
    ]
    assert 0 <= metrics["held_out/team/accuracy"] <= 1


def test_no_window_joins_two_episodes_that_happen_to_meet():
    same = {"obs": [[0, 0]] * 2, "new_obs": [[0, 0]] * 2, "dones": [False] * 2}
    saved(batch(2, **same, rewards=[1, 2]), batch(2, **same, rewards=[10, 20], eps_id=[8, 8]))
    with training(offline(held_out=0), "buffer.n_step=3") as run:
        assert run.source.buffers[0][:]["next", "team", "reward"].flatten().tolist() == [
            3,
            2,
            30,
            20,
        ]


def test_a_normaliser_has_seen_all_the_data_before_any_is_stored():
    saved(batch(2, obs=[[0, 0], [4, 0]], new_obs=[[4, 0], [8, 0]]))
    with training(offline(), "transforms=[{type:normalize}]") as run:
        held = run.source.buffers[0].contents()[0]
    assert held["team", "observation"][:, 0, 0].tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    "config",
    [
        clock(agents=3, dies={"1": 2}, ending="truncated"),
        clock(dies={"0": 1}, sections={"transforms": [{"type": "stack_frames", "n": 3}]}),
        clock(length=9, sections={"transforms": [{"type": "step_limit", "steps": 4}]}),
        clock()
        | {
            "env": {
                "library": "pettingzoo",
                "target": "toy_envs.Revenant",
                "args": {"flag": "terminated"},
            }
        },
        echo(
            {
                "observation": {"a": discrete(3), "b": box(2, 2)},
                "action": box(2, low=-3, high=5),
                "state": box(2),
            }
        ),
    ],
    ids=["deaths", "stacked", "cut", "revenant", "dict"],
)
def test_recorded_episodes_read_back_to_the_same_tensors(config):
    live = recorded(config, 5)
    with training(config, "algorithm=bc", "dataset.path=data.json") as run:
        assert_holds(run.source.buffers, live)


@pytest.mark.parametrize("seed", range(4))
def test_generated_configs_do_so_too(seed):
    assert learnt_offline(seed, Generator(seed).case()) in ("bc", "crr", "cql")


@pytest.mark.parametrize("agents", ["agents.archers=1", "agents={archers:2,knights:1}"])
def test_kaz_goes_through_record_check_train_and_evaluate(cli, agents):
    common = [agents, "env.args.max_cycles=40", "collector.num_envs=2", "logger=none"]
    short = ["collector.frames_per_batch=16", "collector.total_frames=16"]
    assert cli(*common, *short, "hydra.run.dir=online")[0] == 0
    assert cli("record", "online", "--episodes", 3) == (
        0,
        f"Wrote 3 episodes, 120 steps, to {written('').absolute().parent}/online/dataset.json\n",
    )
    learning = [*common, "algorithm=crr", "dataset={path:online/dataset.json,updates:3}"]
    assert cli("check", "--strict", *learning)[0] == 0
    assert cli(*learning, "hydra.run.dir=offline")[0] == 0
    (metrics,) = lines("offline/metrics.jsonl")
    assert (metrics["dataset/steps"], metrics["dataset/episodes"]) == (120, 3)
    assert all(row["ok"] for row in lines("offline/trace.jsonl"))
    assert f"eval/archers/return: {metrics['eval/archers/return']:.2f}" in cli("eval", "offline")[1]
    assert "already exists" in cli("record", "online")[1]


def test_the_preset_experiment_runs_out_of_the_box():
    result = shapewright.run("experiment=offline", "dataset.updates=300", "logger=none")
    assert result.score > 60  # random play scores 22


def test_an_env_that_is_not_as_declared_shows_before_any_update():
    saved(batch())
    config = offline() | {"env": {"library": "gymnasium", "id": "CartPole-v1"}}
    with pytest.raises(shapewright.Fault) as stop:
        run_and_compare(plan_of(config))
    assert only(stop.value).code == "S502"


def test_a_recurrent_model_is_refused():
    report = shapewright.check("experiment=offline", "model=gru")
    assert "cannot train a recurrent model" in str(shapewright.Fault(*report.diagnostics))
