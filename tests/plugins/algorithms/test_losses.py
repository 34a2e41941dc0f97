"""Every loss of every algorithm, on numbers that can be worked out on paper.

Each network is one linear layer with given weights, and `x` is an agent's observation. The
minibatch has two rows of three agents. Only agents 0 and 1 of the first row are alive, and what the
others hold must not count. The third of three actions is illegal, and has the greatest value.

    agent   x   next x   action (or as a number)   reward   then
    0       1   2        0 (0.5)                   1        two steps later: a discount of 0.25
    1       2   3        1 (-0.5)                  3        terminated
"""

from math import atanh, exp, log, pi

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

from datasets import recorded
from experiments import box, discrete, echo, plan_of
from shapewright.learning.learners import load_learners
from shapewright.runtime import RunningMoments
from shapewright_plugins.algorithms.ppo.learner import clipped_surrogate, critic_error

CHOICE = {"action": discrete(3), "action_mask": {"kind": "binary", "shape": [3]}}
NUMBER = {"action": box(1, low=-1, high=1)}

LOGITS = [log(3), 0, 100]
"""The legal actions have the chances 0.75 and 0.25."""
ENTROPY = -0.75 * log(0.75) - 0.25 * log(0.25)
PEAK = -log(2 * pi) / 2
"""The log-density of a standard Gaussian at its mean."""


def learner_of(algorithm, specs, **options):
    config = echo({"observation": box(1), "state": box(1), **specs}, agents=3)
    overrides = [f"algorithm={algorithm}", "model={type:mlp,hidden:[]}", "buffer.batch_size=2"]
    overrides += ["buffer.batch_size=3"] * ("td_lambda" in options)
    overrides += ["algorithm.gamma=0.5"] * (algorithm != "bc")
    overrides += [f"algorithm.{name}={value}" for name, value in options.items()]
    if algorithm in ("bc", "crr", "cql"):
        recorded(config, 1)
        config = {**config, "collector": {}, "dataset": {"path": "data.json"}}
    learner = load_learners(plan_of(config, *overrides), None)["team"]
    for tensor in weights_of(learner).values():
        tensor.zero_()
    return learner


def weights_of(learner):
    return {
        f"{part}.{key}".removeprefix("networks."): tensor
        for part, tensors in learner.state_dict().items()
        for key, tensor in tensors.items()
        if key.endswith(("weight", "bias"))
    }


def set_layer(learner, prefix, bias=0, *columns):
    """Output `i` becomes `bias[i] + columns[0][i] * x + columns[1][i] * next input + ...`."""
    found = {key: each for key, each in weights_of(learner).items() if key.startswith(prefix)}
    weight, own_bias = found.values()
    own_bias[:] = torch.tensor(bias)
    for place, column in enumerate(columns):
        weight[..., place] = torch.tensor(column)


def minibatch(specs, **more):
    def agents(values, junk):
        return torch.tensor([[*values, junk], [junk] * 3])

    legal = {"action_mask": torch.tensor([True, True, False]).expand(2, 3, 3)}
    legal = legal if specs is CHOICE else {}
    ended = agents([False, True], True)[..., None]
    now = {
        "observation": agents([1.0, 2.0], 50.0)[..., None],
        "mask": agents([True, True], False),
        "action": agents([0, 1], 0) if specs is CHOICE else agents([0.5, -0.5], 0.9)[..., None],
        "steps_to_next_obs": agents([2, 1], 1)[..., None],
        **{name: agents(*values) for name, values in more.items()},
    }
    after = {
        "observation": agents([2.0, 3.0], 60.0)[..., None],
        "mask": agents([True, False], False),
        "reward": agents([1.0, 3.0], 100.0)[..., None],
        "done": ended,
        "terminated": ended,
    }

    def step(team, state):
        team = TensorDict(team | legal, [2, 3])
        return TensorDict({"team": team, "state": torch.full((2, 1), state)}, [2])

    return step(now, 1.0).set("next", step(after, 2.0))


def losses(learner, batch):
    """The metrics of an update, with the TD errors of the living."""
    found = learner.update(batch)
    assert found.pop("_stepped")
    errors = found.pop("td_error", torch.zeros(()))
    errors = errors[0, :2].tolist() if errors.ndim else []
    diagnostics = ("grad_norm", "q_mean", "_mean_td_error")  # tested in test_health.py
    found = {name: value.item() for name, value in found.items() if name not in diagnostics}
    return found | {f"td_error_{agent}": error for agent, error in enumerate(errors)}


def close_to(**expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.fixture
def no_noise(monkeypatch):
    """A Gaussian gives its mean, and a uniform draw between -1 and 1 gives 0."""
    monkeypatch.setattr(torch, "normal", lambda mean, std: mean.clone())
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.5))
    monkeypatch.setattr(
        "torch.distributions.normal._standard_normal", lambda shape, **_: torch.zeros(shape)
    )


def test_a_ratio_beyond_the_clip_earns_no_more_and_loses_in_full():
    ratio, advantage = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.1]), torch.tensor([2, -2, -2, 2, 2])
    loss = clipped_surrogate(ratio, advantage, 0.2)
    assert loss.tolist() == pytest.approx([-2.4, 1.6, 3, -1, -2.2])


@pytest.mark.parametrize(
    ("clip", "delta", "errors"),
    [
        (None, None, [0.25, 9, 0]),
        (None, 1, [0.25, 5, 0]),
        (0.5, None, [0.25, 9, 2.25]),
        (0.5, 1, [0.25, 5, 2]),
    ],
)
def test_the_critics_error_under_a_clip_and_a_huber_loss(clip, delta, errors):
    value, target = torch.tensor([0.5, -2, 2]), torch.tensor([1.0, 1, 2])
    assert critic_error(value, target, torch.zeros(3), clip, delta).tolist() == errors


@pytest.mark.parametrize(
    ("critics", "expected"), [(1, [[-3, -1], [1, 3]]), (2, [[-1, -1], [1, 1]])]
)
def test_values_are_normalised_by_the_living_of_each_critic(critics, expected):
    norm, targets = RunningMoments(critics), torch.tensor([[0.0, 2], [4, 6], [99, 99]])[..., None]
    assert torch.equal(norm.normalise(targets), targets)
    norm.update(targets, torch.tensor([[True, True], [True, True], [False, False]]))
    unit = 5**-0.5 if critics == 1 else 1
    assert torch.allclose(norm.normalise(targets)[:2, :, 0], unit * torch.tensor(expected).float())
    assert torch.allclose(norm.denormalise(norm.normalise(targets)), targets, atol=1e-5)


def test_the_clipped_surrogate_is_torchrls():
    logits, action = torch.randn(64, 3), torch.randint(3, (64,))
    old, advantage = torch.rand(64).log(), torch.randn(64)
    copy = TensorDictModule(torch.nn.Identity(), ["observation"], ["logits"])
    categorical = torch.distributions.Categorical
    actor = ProbabilisticActor(
        copy, ["logits"], distribution_class=categorical, return_log_prob=True
    )
    theirs = ClipPPOLoss(actor, None, critic_coeff=None, functional=False, reduction="none")
    steps = {"observation": logits, "action": action, "action_log_prob": old}
    expected = theirs(TensorDict({**steps, "advantage": advantage[:, None]}, [64]))
    ratio = (categorical(logits=logits).log_prob(action) - old).exp()
    torch.testing.assert_close(clipped_surrogate(ratio, advantage, 0.2), expected["loss_objective"])


def ppo_losses(name, *, share_trunk=False, **more):
    """The ratios are 1.5 and 0.5, the advantages 2 and -4, and both value targets 3."""
    options = {"clip_epsilon": 0.2, "entropy_coeff": 0.1, "critic_coeff": 0.5}
    learner = learner_of(name, CHOICE, share_trunk=share_trunk, **options)
    if share_trunk:
        set_layer(learner, "actor", [*LOGITS, 0], [0, 0, 0, 1])
    else:
        set_layer(learner, "actor", LOGITS)
        set_layer(learner, "critic", 0, 1, *[4] * (name == "mappo"))  # V = x, and + 4 state
    return losses(learner, ppo_minibatch(**more))


def ppo_minibatch(**more):
    return minibatch(
        CHOICE,
        raw_action=([[0], [1]], [0]),
        log_prob=([log(0.5), log(0.5)], -9.0),
        advantage=([[2.0], [-4.0]], [70.0]),
        value_target=([[3.0], [3.0]], [80.0]),
        **more,
    )


@pytest.mark.parametrize(
    ("name", "share_trunk", "errors"),
    [("ippo", False, (2, 1)), ("ippo", True, (2, 1)), ("mappo", False, (2, 3))],
)
def test_ppo(name, share_trunk, errors):
    assert ppo_losses(name, share_trunk=share_trunk) == close_to(
        loss_objective=(-1.2 * 2 + 0.8 * 4) / 2,
        loss_entropy=-0.1 * ENTROPY,
        loss_critic=0.5 * (errors[0] ** 2 + errors[1] ** 2) / 2,
        entropy=ENTROPY,
        kl=(0.5 - log(1.5) - 0.5 - log(0.5)) / 2,
        clip_fraction=1,
    )


def test_an_agent_that_waits_for_its_turn_trains_ppos_critic_and_not_its_actor():
    found = ppo_losses("ippo", acting=([True, False], False))
    assert (found["loss_objective"], found["loss_critic"]) == pytest.approx((-2.4, 1.25))


def q_learner(name, **options):
    """Q is `[x, 2x, 100]`, and its target `[8x, 4x, 200]`."""
    learner = learner_of(name, CHOICE, **options)
    set_layer(learner, "q.", [0, 0, 100], [1, 2, 0])
    set_layer(learner, "target_q", [0, 0, 200], [8, 4, 0])
    return learner


def test_iql_values_its_own_best_legal_action_by_the_target_network():
    errors = (1 + 0.25 * 8) - 1, 4 - 3
    assert losses(q_learner("iql"), minibatch(CHOICE)) == close_to(
        loss_value=(errors[0] ** 2 + errors[1] ** 2) / 2, td_error_0=errors[0], td_error_1=errors[1]
    )


def test_each_of_a_windows_rewards_is_standardised_over_the_living():
    """A step pays agent 0 on average 1 / 1.5, and agent 1 is paid 3: they become -1 and 1."""
    learner = q_learner("iql", normalize_rewards=True)
    errors = abs((-1.5 + 0.25 * 8) - 1), abs(1 - 4)
    assert losses(learner, minibatch(CHOICE)) == close_to(
        loss_value=(errors[0] ** 2 + errors[1] ** 2) / 2, td_error_0=errors[0], td_error_1=errors[1]
    )
    assert learner.state_dict()["reward_norm"]["sums"][0].item() == 2


def test_a_mixer_standardises_the_teams_reward_by_all_that_it_has_seen():
    learner = q_learner("vdn", normalize_rewards=True, lr=1e-12, tau=1e-12)
    first, second = (losses(learner, with_late_pay(each))["td_error_0"] for each in (5, 11))
    assert (first, second) == pytest.approx((5 - 0.25 * 8, 5 - (1.5 + 0.25 * 8)))


@pytest.mark.parametrize("name", ["maddpg", "masac"])
def test_adams_first_step_moves_the_critic_by_its_own_rate(name):
    learner = learner_of(name, NUMBER, lr=0.01, critic_lr=0.5)
    for weight in weights_of(learner).values():
        weight += 0.1
    learner.update(minibatch(NUMBER))
    moved = {
        k: (w - 0.1).abs().max().item() for k, w in weights_of(learner).items() if "target" not in k
    }
    assert moved == pytest.approx({key: 0.01 if "actor" in key else 0.5 for key in moved}, rel=1e-3)


def test_an_importance_weight_scales_its_rows_loss():
    batch = minibatch(CHOICE).set("priority_weight", torch.tensor([0.5, 1.0]))
    assert losses(q_learner("iql"), batch)["loss_value"] == pytest.approx(1.25)


def with_late_pay(reward):
    """The dead third agent of the first row is paid too."""
    batch = minibatch(CHOICE)
    batch["next", "team", "reward"][0, 2] = reward
    return batch


@pytest.mark.parametrize(("double_q", "next_value"), [(False, 16), (True, 8)])
def test_vdn_sums_the_living_agents_values_and_divides_rewards_by_all(double_q, next_value):
    learner = q_learner("vdn", double_q=double_q)
    error = ((1 + 3 + 5) / 3 + 0.25 * next_value) - (1 + 4)
    assert losses(learner, with_late_pay(5)) == close_to(
        loss_value=error**2, td_error_0=abs(error), td_error_1=abs(error)
    )


def test_qmix_mixes_them_with_positive_weights():
    learner = q_learner("qmix", mixing_width=1)
    for layer, bias in {"w_1": [-2, 3, 5], "b_1": 1, "w_final": -0.5}.items():
        set_layer(learner, f"mixer.mix.hyper_{layer}", bias)
    set_layer(learner, "mixer.mix.V.2", 1)
    set_layer(learner, "target_mixer.mix.hyper_w_1", 1)
    set_layer(learner, "target_mixer.mix.hyper_w_final", 2)
    error = ((1 + 3 + 2) / 3 + 0.25 * 2 * 8) - (0.5 * (2 * 1 + 3 * 4 + 1) + 1)
    assert losses(learner, with_late_pay(2)) == close_to(
        loss_value=error**2, td_error_0=abs(error), td_error_1=abs(error)
    )


def test_qplex_weighs_only_the_advantages_by_the_joint_action():
    """The scales are 2, 3 and 5. An advantage weighs 3, and has a margin of 1 unless it is 0."""
    learner = q_learner("qplex", mixing_width=1)
    for mixer in ("mixer", "target_mixer"):
        for layer, bias in {"scale": [-1, 2, 4], "shift": [1, 1, 9], "weights": -3}.items():
            set_layer(learner, f"{mixer}.mix.module.{layer}.2", bias)
    # Agent 0 takes Q = 1 of at most 2, and its next greedy action has a target of 8 of at most 16.
    value = (2 * 1 + 1) + (3 * 4 + 1) + (3 - 1) * 2 * (1 - 2) - 3
    next_value = (2 * 8 + 1) + (3 - 1) * 2 * (8 - 16) - 3
    error = ((1 + 3 + 2) / 3 + 0.25 * next_value) - value
    assert losses(learner, with_late_pay(2)) == close_to(
        loss_value=error**2, td_error_0=abs(error), td_error_1=abs(error)
    )


def three_steps(rewards, alive, terminated):
    """One slice, in which the three agents are alike. Each takes action 0, and sees 1, 2, 3, 4."""

    def team(**values):
        tensors = {k: torch.tensor(v)[None, :, None].expand(1, 3, 3) for k, v in values.items()}
        tensors |= {k: tensors[k][..., None] for k in tensors.keys() - {"mask", "action"}}
        legal = torch.tensor([True, True, False]).expand(1, 3, 3, 3)
        team = TensorDict(tensors | {"action_mask": legal}, [1, 3, 3])
        return TensorDict({"team": team, "state": torch.zeros(1, 3, 1)}, [1, 3])

    stays = [a and not t for a, t in zip(alive, terminated, strict=True)]
    flags = {"terminated": terminated, "done": terminated, "truncated": [False] * 3}
    now = team(observation=[1.0, 2, 3], mask=alive, action=[0] * 3, steps_to_next_obs=[1] * 3)
    now["next"] = team(observation=[2.0, 3, 4], mask=stays, reward=rewards, **flags)
    return now.set(("next", "done"), torch.zeros(1, 3, 1, dtype=torch.bool))


ENDINGS = {
    # With next values of 8, 12 and 16: G = r + (V' + G') / 4, or r + V' / 2 at the last step.
    "the slice ends": ([True] * 3, [False] * 3, [1 + (8 + 8) / 4, 2 + (12 + 12) / 4, 4 + 8]),
    "it terminates": ([True, True, False], [False, True, True], [1 + (8 + 2) / 4, 2]),
    "padding follows": ([True, True, False], [False] * 3, [1 + (8 + 8) / 4, 2 + 6]),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("name", "agents"), [("iql", 1), ("vdn", 3)])
def test_td_lambda(name, agents, ending):
    """Q is `[x, 2x]`, and the target of the greedy action `4x`: for VDN a third of that each."""
    alive, terminated, targets = ENDINGS[ending]
    learner = q_learner(name, td_lambda=0.5)
    set_layer(learner, "target_q", [0, 0, 200], [8, 4 / agents, 0])
    errors = learner.update(three_steps([1.0, 2, 4], alive, terminated))["td_error"][0, :, 0]
    expected = [abs(target - agents * x) for x, target in enumerate(targets, 1)]
    assert errors[: len(targets)].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("ending", ["the slice ends", "it terminates"])
@pytest.mark.parametrize(("mixer", "agents"), [("none", 1), ("vdn", 3)])
def test_pqns_targets_are_lambda_returns_of_its_own_greedy_values(mixer, agents, ending):
    alive, terminated, targets = ENDINGS[ending]
    learner = learner_of("pqn", CHOICE, td_lambda=0.5, mixer=mixer)
    set_layer(learner, "q.", [0, 0, 100], [1 / agents, 4 / agents, 0])
    rewards = [reward * is_alive for reward, is_alive in zip([1.0, 2, 4], alive, strict=True)]
    found = learner.prepare(three_steps(rewards, alive, terminated))["value_target"]
    assert found[0, : len(targets), 0, 0].tolist() == pytest.approx(targets)


@pytest.mark.parametrize(
    ("mixer", "loss"), [("none", (2**2 + 1**2) / 2), ("vdn", (1 + 4 - 3) ** 2)]
)
def test_pqn(mixer, loss):
    learner = learner_of("pqn", CHOICE, mixer=mixer)
    set_layer(learner, "q.", [0, 0, 100], [1, 2, 0])
    batch = minibatch(CHOICE, value_target=([[3.0], [3.0]], [80.0]))
    assert losses(learner, batch) == close_to(loss_value=loss)


def test_mat():
    """As for PPO, but both values are 1. Only the last biases of its two heads are not zero."""
    learner = learner_of("mat", CHOICE, clip_epsilon=0.2, entropy_coeff=0.1)
    set_layer(learner, "actor.copies.0.policy.1", LOGITS)
    set_layer(learner, "actor.copies.0.value.1", 1)
    assert losses(learner, ppo_minibatch()) == close_to(
        loss_objective=(-1.2 * 2 + 0.8 * 4) / 2,
        loss_entropy=-0.1 * ENTROPY,
        loss_critic=0.5 * (3 - 1) ** 2,
        entropy=ENTROPY,
        kl=(0.5 - log(1.5) - 0.5 - log(0.5)) / 2,
        clip_fraction=1,
    )


@pytest.mark.parametrize("blocks", [1, 2])
def test_in_mat_only_a_living_earlier_agents_action_moves_a_policy(blocks):
    learner = learner_of("mat", CHOICE, blocks=blocks)
    for weight in weights_of(learner).values():
        weight.normal_(std=0.2)

    def moved(agent, alive):
        batch = ppo_minibatch()[:1].clone().set(("team", "mask"), torch.tensor([alive]))
        before = learner.actor.outputs(batch)
        batch["team", "raw_action"][0, agent] = 2
        changes = (learner.actor.outputs(batch) != before)[0]
        assert not changes[:, -1].any()  # the values
        return changes.any(-1).tolist()

    assert moved(0, [True] * 3) == [False, True, True]
    assert moved(1, [True] * 3) == [False, False, True]
    assert moved(0, [True, False, True])[2]
    assert not any(moved(1, [True, False, True]))

    acted = learner.act(steps := minibatch(CHOICE)[:1].expand(64), explore=True)
    assert acted["action"].max() == 1
    forced = learner.policy.distribution(steps.set(("team", "raw_action"), acted["raw_action"]))
    torch.testing.assert_close(forced.log_prob(acted["raw_action"]), acted["log_prob"])


def test_facmac_mixes_the_critics_and_climbs_the_mix_with_every_current_action():
    """Q is x + 2a, and its target 2x + 4a. The actors take 0.5, and their targets -0.5."""
    learner = learner_of("facmac", NUMBER, mixing_width=1)
    set_layer(learner, "actor.", atanh(0.5))
    set_layer(learner, "target_actor", atanh(-0.5))
    set_layer(learner, "critic", 0, 1, 2)
    set_layer(learner, "target_critic", 0, 2, 4)
    for mixer in ("mixer", "target_mixer"):
        set_layer(learner, f"{mixer}.mix.hyper_w_1", [-2, 3, 5])
        set_layer(learner, f"{mixer}.mix.hyper_w_final", 1)
    batch = minibatch(NUMBER)
    batch["next", "team", "reward"][0, 2] = 2
    error = ((1 + 3 + 2) / 3 + 0.25 * 2 * 2) - (2 * 2 + 3 * 1)
    assert losses(learner, batch) == close_to(
        loss_value=error**2,
        loss_actor=-(2 * 2 + 3 * 3) + 0.001 * 0.5**2,
        td_error_0=abs(error),
        td_error_1=abs(error),
    )
    assert learner.optimiser.param_groups[0]["eps"] == 0.01


@pytest.mark.parametrize(
    ("name", "critic", "target", "errors", "own_values"),
    [
        # Q = x + 2a, and its target 2x + 4a.
        ("iddpg", [1, 2], [2, 4], (2 - (1 + 0.25 * 2), 3 - 1), (2, 3)),
        # They add 4 and 1 times the state, and twice each living teammate's replayed action.
        ("maddpg", [1, 4, 2, 2, 2, 2], [2, 1, 4, 2, 2, 2], (5 - (1 + 0.25 * 4), 6 - 3), (5, 8)),
    ],
)
def test_ddpg(name, critic, target, errors, own_values):
    learner = learner_of(name, NUMBER)
    set_layer(learner, "actor.", atanh(0.5))
    set_layer(learner, "target_actor", atanh(-0.5))
    set_layer(learner, "critic", 0, *critic)
    set_layer(learner, "target_critic", 0, *target)
    assert losses(learner, minibatch(NUMBER)) == close_to(
        loss_value=(errors[0] ** 2 + errors[1] ** 2) / 2,
        loss_actor=-sum(own_values) / 2 + 0.001 * atanh(0.5) ** 2,
        td_error_0=errors[0],
        td_error_1=errors[1],
    )


@pytest.mark.parametrize(("teammates", "mean_value"), [("replayed", 0), ("current", 0.5)])
def test_maddpgs_actor_is_valued_beside_the_chosen_teammate_actions(teammates, mean_value):
    """Q is the teammate's action: -0.5 and 0.5 in the buffer, and 0.5 from the current actor."""
    learner = learner_of("maddpg", NUMBER, teammate_actions=teammates)
    set_layer(learner, "actor.", atanh(0.5))
    set_layer(learner, "critic", 0, 0, 0, 0, 1, 1, 1)
    loss = losses(learner, minibatch(NUMBER))["loss_actor"]
    assert loss == pytest.approx(-mean_value + 0.001 * atanh(0.5) ** 2, abs=1e-6)


def without_errors(found):
    return {name: value for name, value in found.items() if not name.startswith("td_error")}


@pytest.mark.parametrize(("name", "state"), [("isac", 0), ("masac", 4)])
def test_discrete_sac(name, state):
    """Critics are `[x, 2x]` and `[2x, 3x]`, plus the state's share. The lesser target is 4x."""
    learner = learner_of(name, CHOICE, temperature=0.5, entropy_share=0.3)
    set_layer(learner, "actor.", LOGITS)
    set_layer(learner, "critics", [0, 0, 100], [[1, 2, 0], [2, 3, 0]], *[state] * bool(state))
    set_layer(learner, "target_critics", [0, 0, 200], [[4, 8, 0], [8, 4, 0]])
    target = 1 + 0.25 * (8 + 0.5 * ENTROPY)
    errors = [q + state - y for q, y in [(1, target), (2, target), (4, 3), (6, 3)]]
    assert without_errors(losses(learner, minibatch(CHOICE))) == close_to(
        loss_value=sum(error**2 for error in errors) / 2,
        loss_actor=-0.5 * ENTROPY - (1.25 + 2.5) / 2 - state,
        loss_temperature=log(0.5) * (ENTROPY - 0.3 * log(2)),
        entropy=ENTROPY,
        temperature=0.5,
    )


def test_sac_pays_no_entropy_bonus_while_an_agent_waits_for_its_turn():
    learner, batch = learner_of("isac", CHOICE, temperature=0.5), minibatch(CHOICE)
    set_layer(learner, "actor.", LOGITS)
    batch["next", "team", "acting"] = torch.zeros(2, 3, dtype=torch.bool)
    assert losses(learner, batch)["td_error_0"] == 1  # the reward alone, as all values are 0


SQUASHED = PEAK - log(1 - 0.5**2)
"""The log-density of the action 0.5, at the mean of a standard Gaussian that tanh squashes."""


def continuous_sac(name, others=(), **options):
    """The policy takes 0.5. The critics are `x + 2a` and `2x + 2a`, the lesser target 4x."""
    learner, state = learner_of(name, NUMBER, **options), [0] * bool(others)
    set_layer(learner, "actor.", [atanh(0.5), 0])
    set_layer(learner, "critics", 0, [[1], [2]], *state, 2, *others)
    set_layer(learner, "target_critics", 0, [[8], [4]])
    return without_errors(losses(learner, minibatch(NUMBER)))


@pytest.mark.usefixtures("no_noise")
@pytest.mark.parametrize(("name", "teammate"), [("isac", 0), ("masac", 2)])
def test_continuous_sac(name, teammate):
    found = continuous_sac(name, [teammate] * 3 if teammate else (), temperature=0.5)
    target, other = 1 + 0.25 * (8 - 0.5 * SQUASHED), 0.5 * teammate
    errors = [2 - other - target, 3 - other - target, 1 + other - 3, 3 + other - 3]
    assert found == close_to(
        loss_value=sum(error**2 for error in errors) / 2,
        loss_actor=0.5 * SQUASHED - (2 + 3) / 2 - other,
        loss_temperature=log(0.5) * (-SQUASHED + 1),
        entropy=-SQUASHED,
        temperature=0.5,
    )


@pytest.mark.parametrize(
    ("specs", "outputs", "errors"),
    [(CHOICE, LOGITS, (-log(0.75), -log(0.25))), (NUMBER, [0.5, 0.5], (-PEAK, 0.5 - PEAK))],
)
def test_bc(specs, outputs, errors):
    learner = learner_of("bc", specs)
    set_layer(learner, "actor", outputs)
    assert losses(learner, minibatch(specs)) == close_to(
        loss_actor=sum(errors) / 2, td_error_0=errors[0], td_error_1=errors[1]
    )


@pytest.mark.parametrize(
    ("weighting", "weights"), [("exponential", (exp(-1), 20)), ("binary", (0, 1))]
)
def test_discrete_crr(weighting, weights):
    """The advantages are -0.25 and 1.5."""
    learner = learner_of("crr", CHOICE, weighting=weighting, temperature=0.25)
    set_layer(learner, "actor", LOGITS)
    set_layer(learner, "critic", [0, 0, 100], [1, 2, 0])
    set_layer(learner, "target_critic", [0, 0, 200], [4, 8, 0])
    errors = (1 + 0.25 * (0.75 * 8 + 0.25 * 16)) - 1, 4 - 3
    assert losses(learner, minibatch(CHOICE)) == close_to(
        loss_value=(errors[0] ** 2 + errors[1] ** 2) / 2,
        loss_actor=-(weights[0] * log(0.75) + weights[1] * log(0.25)) / 2,
        weight=sum(weights) / 2,
        td_error_0=errors[0],
        td_error_1=errors[1],
    )


@pytest.mark.usefixtures("no_noise")
def test_continuous_crr():
    """The policy takes 0.5 and Q is `x + 2a`, so the advantages are 0 and -2."""
    learner = learner_of("crr", NUMBER, temperature=1)
    set_layer(learner, "actor", [0.5, 0.5])
    set_layer(learner, "critic", 0, 1, 2)
    set_layer(learner, "target_critic", 0, 4, 4)
    errors = (1 + 0.25 * 10) - 2, 3 - 1
    assert losses(learner, minibatch(NUMBER)) == close_to(
        loss_value=(errors[0] ** 2 + errors[1] ** 2) / 2,
        loss_actor=(-PEAK + exp(-2) * (0.5 - PEAK)) / 2,
        weight=(1 + exp(-2)) / 2,
        td_error_0=errors[0],
        td_error_1=errors[1],
    )


def test_discrete_cql_adds_its_penalty_to_iqls_loss():
    found = losses(q_learner("cql", conservatism=2), minibatch(CHOICE))
    penalties = log(exp(1) + exp(2)) - 1, log(exp(2) + exp(4)) - 4
    assert found == close_to(
        loss_value=2.5, loss_conservative=2 * sum(penalties) / 2, td_error_0=2, td_error_1=1
    )


@pytest.mark.usefixtures("no_noise")
def test_continuous_cql_adds_its_penalty_to_sacs_losses():
    """Beyond what `x` gives, Q is 1 for the policy's draw and 0 for the uniform one."""
    found = continuous_sac("cql", conservatism=2, samples=3)
    soft_maximum = log((exp(1) / exp(SQUASHED) + exp(0) / 0.5) / 2)
    penalties = [2 * (soft_maximum - taken) for taken in (1, -1)]  # for both critics
    target = 1 + 0.25 * (8 - 0.1 * SQUASHED)
    assert found == close_to(
        loss_value=((2 - target) ** 2 + (3 - target) ** 2 + (1 - 3) ** 2) / 2,
        loss_actor=0.1 * SQUASHED - (2 + 3) / 2,
        loss_temperature=log(0.1) * (-SQUASHED + 1),
        loss_conservative=2 * sum(penalties) / 2,
        entropy=-SQUASHED,
        temperature=0.1,
    )
