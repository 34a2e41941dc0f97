from types import SimpleNamespace

import pytest
import torch
from tensordict import TensorDict
from torchrl.objectives.value.functional import generalized_advantage_estimate

import shapewright
from experiments import box, clock, discrete, echo, plan_of, run_and_compare, training, untimed
from shapewright.runtime import LateRewards
from shapewright_plugins.algorithms.ppo.learner import advantages


def ending(flag, steps=3, agents=2):
    last = (torch.arange(steps) == steps - 1).view(1, steps, 1, 1).expand(1, steps, agents, 1)
    after = {"reward": torch.ones(1, steps, agents, 1), "done": last}
    return TensorDict({**after, "terminated": last & (flag == "terminated")}, [1, steps, agents])


@pytest.mark.parametrize("agents", [1, 2, 3])
def test_gae_runs_along_time(agents):
    zeros = torch.zeros(1, 3, agents, 1)
    advantage, target = advantages(zeros, zeros, ending("terminated", agents=agents), 1.0, 1.0)
    assert advantage[0, :, :, 0].T.tolist() == target[0, :, :, 0].T.tolist() == [[3, 2, 1]] * agents


@pytest.mark.parametrize(
    ("flag", "targets"), [("terminated", [3, 2, 1]), ("truncated", [103, 102, 101])]
)
def test_only_a_truncated_step_is_bootstrapped(flag, targets):
    values = torch.full((1, 3, 2, 1), 100.0)
    assert advantages(values, values, ending(flag), 1.0, 1.0)[1][0, :, 0, 0].tolist() == targets


def test_gae_is_torchrls():
    chance = torch.Generator().manual_seed(0)
    values, next_values, rewards, fate = torch.rand(4, 3, 20, 2, 1, generator=chance)
    after = TensorDict(
        {"reward": rewards, "done": fate < 0.2, "terminated": fate < 0.1}, [3, 20, 2]
    )
    theirs = generalized_advantage_estimate(0.9, 0.8, values, next_values, **after, time_dim=1)
    torch.testing.assert_close(advantages(values, next_values, after, 0.9, 0.8), theirs)


def test_what_an_agent_earns_while_it_waits_goes_undiscounted_to_its_move():
    after = ending("terminated", steps=4, agents=1)
    after["reward"] = torch.tensor([0.0, 2, 0, 8]).view(1, 4, 1, 1)
    after["acting"] = torch.tensor([False, True, False, False]).view(1, 4, 1)
    values = torch.tensor([0.0, 99, 4, 99]).view(1, 4, 1, 1)
    _, targets = advantages(values, values.roll(-1, 1), after, 0.5, 0.0)
    assert targets.flatten()[[0, 2]].tolist() == [2 + 0.5 * 4, 8]


@pytest.mark.trains
def test_the_bootstrap_is_from_the_true_last_observation():
    config = clock(envs=1, agents=1, steps=4, length=3, ending="truncated")
    with training(config, "algorithm.gamma=1", "algorithm.gae_lambda=1") as run:
        learner = run.learners["team"]
        learner.critic.outputs = lambda seen: 10 * seen["team", "observation"][..., 1:2]
        targets = learner.prepare(run.source.collector.collect())["value_target"]
    assert targets.flatten().tolist() == [33, 32, 31, 11]


@pytest.mark.trains
def test_dead_rows_enter_no_loss_and_no_statistic():
    def learnt(junk):
        with training(clock(dies={"1": 2})) as run:
            learner, batch = run.learners["team"], run.source.collector.collect()
            dead = ~batch["team", "mask"]
            for key in [("team", "observation"), ("team", "log_prob")]:
                batch[key][dead] += junk
            batch["team"].update(dict(learner.prepare(batch)))
            metrics = learner.update(batch.flatten(0, 1))
            networks = (learner.actor, learner.critic)
            return metrics, torch.cat([p.flatten() for net in networks for p in net.parameters()])

    torch.testing.assert_close(learnt(0), learnt(5))


@pytest.mark.trains
def test_one_agent_with_five_actions_has_five_logits():
    plan = plan_of(clock(agents=1))
    run_and_compare(plan)
    assert plan.specs("policy")["team.logits"].shape == (2, 1, 5)


@pytest.mark.trains
def test_a_gaussian_over_two_axes_has_one_ratio_per_agent_and_step():
    plan = plan_of(echo({"observation": box(3), "action": box(2, 2, low=0, high=1)}))
    run_and_compare(plan)
    assert plan.specs("loss")["team.ratio"].shape == (10, 2)


@pytest.mark.trains
def test_the_first_ratio_is_one_even_where_the_action_was_clipped():
    with training(echo({"observation": box(3), "action": box(4, low=0, high=1)})) as run:
        learner, batch = run.learners["team"], run.source.collector.collect()
        batch["team"].update(dict(learner.prepare(batch)))
        assert (batch["team", "action"] == 1).any()
        assert learner.update(batch.flatten(0, 1))["kl"] < 1e-7


@pytest.mark.trains
def test_a_centralised_critic_without_a_state_reads_every_agent():
    plan = plan_of(clock(agents=3), "algorithm=mappo")
    run_and_compare(plan)
    assert plan.learning["team"].networks["critic"].input_width == 3 + 3 * 3


def final_return(action, *overrides, observation=None, iterations=12, **args):
    specs = {"observation": observation or discrete(2), "action": action}
    if mask := args.pop("action_mask", None):
        specs["action_mask"] = mask
    config = echo(specs, envs=4, steps=32)
    config["env"] |= {"target": "toy_envs.Signal"}
    config["env"]["args"] |= args
    tuning = [
        "algorithm.lr=3e-3",
        "buffer.batch_size=64",
        f"collector.total_frames={128 * iterations}",
    ]
    with training(config, *tuning, *overrides) as run:
        return list(run.train())[-1]["team/return"]


@pytest.mark.trains
@pytest.mark.parametrize(
    "action",
    [
        discrete(3, start=5),
        {"kind": "multi_categorical", "nvec": [3, 4]},
        {"kind": "one_hot", "shape": [2, 3]},
        {"kind": "multi_one_hot", "nvec": [2, 3]},
        {"kind": "binary", "shape": [3]},
        box(2, 2, low=10, high=20),
    ],
    ids=lambda action: action["kind"],
)
def test_it_learns_every_kind_of_action(action):
    assert final_return(action) > 0.85


@pytest.mark.trains
@pytest.mark.parametrize("action", [discrete(3), box(2, low=10, high=20)], ids=["choice", "box"])
def test_it_learns_on_one_trunk(action):
    assert final_return(action, "algorithm.share_trunk=true") > 0.85


@pytest.mark.parametrize(("section", "is_warned"), [("", False), ("groups.agents.", True)])
def test_an_option_is_idle_only_if_it_has_no_effect_in_any_group_that_it_reaches(
    section, is_warned
):
    centralised = "algorithm.groups.agents.critic=centralised"
    report = shapewright.check(
        "env=simple_tag", centralised, f"algorithm.{section}share_trunk=true"
    )
    assert [diagnostic.code for diagnostic in report.diagnostics] == ["S403"] * is_warned


@pytest.mark.parametrize(
    ("overrides", "warnings"),
    [
        (["algorithm.critic=centralised"], []),
        (["algorithm=mappo", "algorithm.share_trunk=true"], ["`share_trunk` has no effect"]),
    ],
)
def test_a_centralised_critic_keeps_its_own_network_and_warns_only_of_the_users_wish(
    overrides, warnings
):
    report = shapewright.check("env=kaz", overrides)
    assert [each.message.partition(" with")[0] for each in report.diagnostics] == warnings
    assert set(report.plan.learning["archers"].networks) == {"actor", "critic"}


@pytest.mark.trains
def test_it_learns_under_an_action_mask():
    assert final_return(discrete(6), action_mask={"kind": "binary", "shape": [6]}) > 0.85


@pytest.mark.trains
@pytest.mark.parametrize(
    ("shown", "observation"),
    [
        ("entity", box({"entity": 5}, 3)),
        ("image", box({"height": 12}, {"width": 16}, {"channel": 2}, dtype="uint8")),
        ("leaf", {"cue": discrete(2), "noise": box(2)}),
    ],
)
def test_it_learns_through_every_encoder(shown, observation):
    assert final_return(discrete(2), observation=observation, shown=shown) > 0.85


@pytest.mark.trains
@pytest.mark.parametrize("buffer", ["team_rows", "agent_rows"])
def test_agents_act_unlike_each_other_only_with_parameters_of_their_own(buffer):
    def score(shared):
        overrides = [f"buffer={buffer}", f"algorithm.share_parameters={shared}"]
        return final_return(discrete(2), *overrides, differ=True)

    assert score(shared=False) > 0.85
    assert score(shared=True) < 0.65


def test_a_late_reward_goes_to_its_death_and_one_that_is_still_to_come_to_the_critic():
    alive = torch.tensor([[1, 1, 0, 0, 1, 0]]).bool()[..., None]
    ends = torch.tensor([[0, 0, 0, 1, 0, 0]]).bool()[..., None]
    rewards = torch.tensor([[1.0, 1, 0, 8, 1, 0]])[..., None, None]
    terminated = torch.tensor([[0, 1, 1, 1, 1, 1]]).bool()[..., None, None]
    outcomes = TensorDict({"reward": rewards, "terminated": terminated}, [1, 6, 1])
    credited = LateRewards(None, 0.5).credit(
        SimpleNamespace(outcomes=outcomes, alive=alive, ends=ends), torch.full_like(rewards, 7)
    )
    assert credited[alive].flatten().tolist() == [1, 1 + 0.25 * 8, 7]


def test_a_death_that_outlasts_its_batch_gets_what_earlier_ones_were_paid_after_theirs():
    """One agent in one env, in batches of two steps. The discount is 0.5, and every value is 7."""
    late_rewards = LateRewards(None, 0.5)

    def credited(alive, ends, rewards):
        alive, ends = (torch.tensor([flags]).bool()[..., None] for flags in (alive, ends))
        rewards = torch.tensor([rewards]).float()[..., None, None]
        outcomes = TensorDict({"reward": rewards, "terminated": rewards < 99}, [1, 2, 1])
        result = late_rewards.credit(
            SimpleNamespace(outcomes=outcomes, alive=alive, ends=ends), torch.full_like(rewards, 7)
        )
        return result[alive].flatten().tolist()

    assert credited(alive=[1, 0], ends=[0, 0], rewards=[-1, 2]) == [7]
    assert credited(alive=[0, 0], ends=[0, 0], rewards=[4, 0]) == []
    assert credited(alive=[0, 1], ends=[1, 0], rewards=[32, -1]) == [-1 + 4 / 4 + 32 / 16]


@pytest.mark.trains
def test_the_mean_late_reward_is_saved_and_brings_a_warning_if_payments_vary():
    config = clock(envs=4, steps=2, sections={"algorithm": {"gamma": 1}})
    config["env"] |= {"target": "habit_envs.Sacrifice", "args": {"forced": True}}
    with training(config, "collector.total_frames=16") as run, training(config) as resumed:
        list(run.train())
        resumed.learners.load_state_dict(run.learners.state_dict())
        late_rewards, told = resumed.learners["team"].late_rewards, []
        assert late_rewards.sums[:, 1, 0].tolist() == [4, 4, 4]

        resumed.trace.warn = told.append
        late_rewards.sums[1] = 0  # as if the prizes had been 1 and -1
        list(resumed.learners["team"].prepare(resumed.source.collector.collect()))
    assert [warning.key for warning in told] == ["collector.frames_per_batch"]


@pytest.mark.trains
def test_each_unshared_agents_advantages_are_normalised_on_their_own():
    config = clock(dies={"1": 3}, steps=10, sections={"algorithm": {"share_parameters": False}})
    with training(config) as run:
        list(run.train())
    team = run.source.batch["team"]
    for agent in range(2):
        own = team["advantage"][:, :, agent][team["mask"][:, :, agent]]
        assert (own.mean().item(), own.std().item()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.trains
def test_with_normalised_values_a_critic_learns_large_returns_in_a_few_updates():
    def error(normalize_values):
        algorithm = {"normalize_values": normalize_values, "huber_delta": 10, "value_clip": 1}
        config = clock(length=1, rewards=[1000.0], sections={"algorithm": algorithm})
        with training(config, "collector.total_frames=20") as run:
            list(run.train())
            learner = run.learners["team"]
            values = learner.value_norm.denormalise(learner.critic.outputs(run.source.batch))
        return (values - 1000).abs().max()

    assert error(True) < 1 < 900 < error(False)


@pytest.mark.trains
@pytest.mark.parametrize("words", ["ippo", "ippo buffer=agent_rows", "qmix buffer.sampler=episode"])
def test_slices_longer_than_the_episodes_are_trimmed_and_give_the_same_losses(words):
    def first_iteration(trim):
        config = clock(length=3, steps=36, dies={"1": 2})
        overrides = [
            *f"algorithm={words}".split(),
            "model=gru",
            "buffer={slice_len:36,batch_size:72}",
        ]
        overrides += ["algorithm.epochs=1" if "ippo" in words else "algorithm.updates=2"]
        with training(config, *overrides) as run:
            run.source.buffers[0].sampler._trim &= trim
            (metrics,) = untimed(run.train())
            return metrics, next(run.source.samplers["team"].epoch()).shape

    (trimmed, shape), (padded, padded_shape) = first_iteration(True), first_iteration(False)
    assert (shape, padded_shape) == ((2, 3), (2, 36))
    assert trimmed == pytest.approx(padded, abs=1e-5)
