import pytest
import torch

from experiments import (
    box,
    clock,
    discrete,
    echo,
    experiment,
    plan_of,
    run_and_compare,
    training,
)

pytestmark = pytest.mark.trains

DISCRETE = ["iql", "vdn", "qmix", "isac", "masac"]
CONTINUOUS = ["iddpg", "maddpg", "isac", "masac"]
PAIRS = [(name, discrete(3)) for name in DISCRETE] + [
    (name, box(2, low=10, high=20)) for name in CONTINUOUS
]
IDS = [f"{name}-{action['kind']}" for name, action in PAIRS]


def score(config, *overrides, iterations):
    frames = iterations * config["collector"]["frames_per_batch"]
    with training(
        config, *overrides, f"collector.total_frames={frames}", "eval.episodes=40"
    ) as run:
        return list(run.train())[-1]["eval/team/return"]


@pytest.mark.parametrize(("name", "action"), PAIRS, ids=IDS)
def test_it_learns_to_answer_a_cue(name, action):
    config = echo({"observation": discrete(2), "action": action}, envs=4, steps=16)
    config["env"]["target"] = "toy_envs.Signal"
    tuning = ["algorithm={updates:30,lr:5e-3}", "buffer.batch_size=64"]
    tuning += ["algorithm.temperature=0.01"] * name.endswith("sac")  # or the bonus shifts its mean
    assert score(config, f"algorithm={name}", *tuning, iterations=5) > 0.9


@pytest.mark.parametrize(("name", "payoff"), [("qmix", 8), ("vdn", 7)])
def test_in_the_two_step_game_qmix_finds_8_and_vdn_settles_for_7(name, payoff):
    specs = {"observation": discrete(3), "action": discrete(2), "state": discrete(3)}
    config = experiment("TwoStep", specs, envs=8, steps=64, transforms=[{"type": "agent_id"}])
    options = "algorithm={final_epsilon:1,updates:200,lr:3e-3,tau:0.05}"
    assert (
        score(config, f"algorithm={name}", options, "buffer.batch_size=128", iterations=2) == payoff
    )


@pytest.mark.parametrize(
    "algorithm",
    [["algorithm=ippo", "algorithm.lr=3e-3"], ["algorithm=iql", "algorithm={updates:15,lr:3e-3}"]],
    ids=["ppo", "q"],
)
def test_only_the_gru_recalls_a_cue(algorithm):
    config = experiment(
        "Recall", {"observation": discrete(3), "action": discrete(2)}, agents=1, envs=8, steps=24
    )
    sequences = ["buffer.slice_len=3", "buffer.batch_size=96"]
    assert score(config, *algorithm, "model=gru", *sequences, iterations=12) == 1
    assert score(config, *algorithm, "model=mlp", *sequences, iterations=12) < 0.7


@pytest.mark.parametrize("name", ["ippo", "isac", "iddpg"])
def test_the_lstm_recalls_a_sign(name):
    specs = {"observation": box(2, low=-1, high=1), "action": box(1, low=-1, high=1)}
    config = experiment("", specs, agents=1, envs=8, steps=24)
    config["env"]["target"] = "user_code.RecallSign"
    overrides = [
        f"algorithm={name}",
        "algorithm.lr=3e-3",
        "buffer.slice_len=3",
        "buffer.batch_size=96",
    ]
    overrides += ["algorithm.updates=15"] * (name != "ippo")
    assert score(config, *overrides, "model=lstm", iterations=12 if name == "ippo" else 6) > 0.8


@pytest.mark.parametrize("name", ["ippo", "qmix"])
def test_the_state_is_planned_carried_and_cleared_at_an_episodes_start(name):
    plan = plan_of(clock(length=3, steps=6), f"algorithm={name}", "model={type:gru,units:2}")
    assert str(plan.specs("buffer")["team.hidden"]) == "[env=2, time=6, agent=2, unit=2]"
    batch = run_and_compare(plan)[0].source.batch
    assert batch["team", "hidden"][0].any(-1).all(-1).tolist() == [0, 1, 1, 0, 1, 1]
    assert torch.equal(batch["team", "hidden"][:, 1:3], batch["team", "next_hidden"][:, :2])


def only_the_first_is_legal(name, *overrides):
    mask = {"kind": "binary", "shape": [3]}
    specs = {"observation": box(2), "action": discrete(3, start=-7), "action_mask": mask}
    config = experiment("Spaced", specs, agents=1, args={"mask": [1, 0, 0]}, steps=20)
    config["env"]["library"] = "gymnasium"
    return training(config, f"algorithm={name}", "algorithm.updates=1", *overrides)


@pytest.mark.parametrize("name", DISCRETE)
def test_the_mask_holds_in_the_warm_up_in_exploration_and_in_evaluation(name):
    overrides = [
        "algorithm.warmup_frames=41",
        "collector.total_frames=120",
        "eval={episodes:1,max_steps:5}",
    ]
    with only_the_first_is_legal(name, *overrides) as run:
        assert ["team/loss_value" in metrics for metrics in run.train()] == [False, True, True]
    assert run.source.buffers[0].contents()["team", "action"].unique().tolist() == [-7]


@pytest.mark.parametrize(("name", "loss"), [("iql", 0.25), ("vdn", 0.25), ("isac", 0.5)])
def test_a_target_takes_no_illegal_actions_value(name, loss):
    """Rewards are 0, gamma is a half, and Q is 1 for the legal action and 100 for the others."""
    with only_the_first_is_legal(name, "algorithm.gamma=0.5", "model.hidden=[]") as run:
        state = run.learners["team"].networks.state_dict()
        for key, tensor in state.items():
            if isinstance(tensor, torch.Tensor) and key.endswith(("weight", "bias")):
                tensor[:] = torch.tensor([1.0, 100, 100]) if key.endswith("bias") else 0
        (metrics,) = run.train()
    assert metrics["team/loss_value"] == pytest.approx(loss)


@pytest.mark.parametrize(("name", "action"), PAIRS, ids=IDS)
def test_dead_rows_enter_no_loss(name, action):
    config = echo({"observation": box(2), "action": action, "state": box(1)}, steps=6)
    config["env"]["args"]["dies"] = {"1": 1}

    def losses(junk):
        with training(config, f"algorithm={name}", "algorithm.updates=1") as run:
            list(run.train())
            sample = next(run.source.samplers["team"].samples(1))
            dead = ~sample["team", "mask"]
            assert dead.any()
            for key in [
                ("team", "observation"),
                ("next", "team", "observation"),
                *[("next", "team", "reward")] * (name not in ("vdn", "qmix")),
            ]:
                sample[key][dead] += junk
            sample["team", "action"][dead] = (12 if "low" in action else 1) + junk // 5
            found = run.learners["team"].update(sample)
        return {name: value for name, value in found.items() if name != "td_error"}

    torch.testing.assert_close(losses(0), losses(5))


def test_a_mixer_bootstraps_an_agent_that_is_truncated_while_the_other_plays_on():
    """Each agent's Q is 100 and each reward 1, so every error is 1 if both are bootstrapped."""
    config = clock(envs=1, steps=1, flag="truncated")
    config["env"]["target"] = "toy_envs.Revenant"
    with training(
        config, "algorithm=vdn", "algorithm={gamma:1,updates:1}", "model.hidden=[]"
    ) as run:
        for key, tensor in run.learners["team"].networks.state_dict().items():
            if isinstance(tensor, torch.Tensor) and key.endswith(("weight", "bias")):
                tensor[:] = 100 * key.endswith("bias")
        (metrics,) = run.train()
    assert metrics["team/loss_value"] == 1


@pytest.mark.parametrize(("rewards", "count"), [([2], 1), ([0], 0), ([2, 3], 0)])
def test_a_reward_that_standardising_would_erase_brings_one_warning(rewards, count):
    options = "algorithm={updates:30,normalize_rewards:true}"
    plan, found = (
        plan_of(clock(rewards=rewards), "algorithm=iql", options, "collector.total_frames=40"),
        [],
    )
    run_and_compare(plan, warn=found.append)
    assert [each.key for each in found] == ["algorithm.normalize_rewards"] * count


def test_a_learners_errors_reach_the_priorities():
    config = clock(steps=20, rewards=[0, 0, 0, 0, 100])
    overrides = ["algorithm={gamma:0,updates:30,lr:1e-9}", "buffer={sampler:prioritized,alpha:1}"]
    with training(config, "algorithm=iql", *overrides) as run:
        list(run.train())
    assert (run.source.buffers[0].sample()["next", "team", "reward"] == 100).float().mean() > 0.95


def test_in_turns_two_steps_lead_to_an_agents_next_move_and_discount_once():
    specs = {
        "observation": discrete(5),
        "action": discrete(4),
        "action_mask": {"kind": "binary", "shape": [4]},
    }
    config = experiment("Relay", specs, envs=1, steps=4)
    config["env"]["turn_based"] = True
    with training(config, "algorithm=iql", "algorithm.gamma=0.5", "buffer.n_step=2") as run:
        list(run.train())
    first = run.source.buffers[0][0]
    assert first["next", "team", "acting"].tolist() == [True, False]
    assert first["next", "team", "reward"].flatten().tolist() == [2, 1]
    assert first["team", "steps_to_next_obs"].flatten().tolist() == [1, 1]


def test_each_group_has_its_own_algorithm_and_model():
    overrides = [
        "agents.knights=1",
        "algorithm=vdn",
        "algorithm={updates:1,gamma:0.5,groups:{archers:{lr:0.25},knights:{type:sac,updates:1}}}",
        "model.groups.knights.type=mlp",
        "collector={num_envs:1,frames_per_batch:4,total_frames:4}",
    ]
    plan = plan_of(None, *overrides, "eval.episodes=0")
    archers, knights = plan.learning.values()
    assert archers.recipe["_target_"].endswith("MixedQLearner")
    assert archers.recipe["make_optimiser"]["lr"] == 0.25
    assert plan.buffers[0].recipe["gamma"] == {"archers": 0.5, "knights": 0.99}
    assert knights.networks["actor"].encoders == {"knights.observation": "flat"}
    assert "knights/temperature" in run_and_compare(plan)[1][0]


@pytest.mark.parametrize("name", ["reward", "action"])
def test_a_group_may_be_named_as_a_key_is(name):
    config = clock()
    config |= {"agents": {name: 2}, "specs": {name: config["specs"]["team"]}}
    config["env"]["groups"] = {name: "*"}
    _, metrics = run_and_compare(plan_of(config, "algorithm=iql", "algorithm.updates=1"))
    assert metrics[-1][f"{name}/loss_value"] > 0
