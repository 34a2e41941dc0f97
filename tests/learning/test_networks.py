import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Categorical, Independent

from experiments import box, checked, discrete, echo, only, plan_of, run_and_compare, training
from shapewright.acting.distributions import MultiCategorical
from shapewright.component import Group
from shapewright.learning.learners import load_learners
from shapewright.runtime import GroupNetwork, Teammates
from shapewright.shapes import Axis
from shapewright_plugins.models.encoded.layers import EntityEncoder, LstmNetwork, RecurrentNetwork
from shapewright_plugins.models.encoded.options import Gru, Mlp
from team_models import TeamCritic, TeamMean

CHOICE = {"observation": box(1), "action": discrete(3)}
NUMBERS = {"observation": box(1), "action": box(2, low=-1, high=1)}


@pytest.fixture(autouse=True)
def _with_team_models(install):
    install(TeamMean)
    install(TeamCritic)


def steps(observations, alive, **more):
    own = {"observation": torch.tensor([observations])[..., None], "mask": torch.tensor([alive])}
    return TensorDict({"team": TensorDict(own | more, [1, len(alive)])}, [1])


@pytest.mark.parametrize(("shared", "values"), [(True, [21, 23, 70]), (False, [21, 46, 210])])
def test_a_team_network_sees_every_agent_and_who_is_alive(shared, values):
    overrides = ["model.type=team_mean", f"algorithm.share_parameters={shared}"]
    critic = load_learners(plan_of(echo(CHOICE, agents=3), *overrides), None)["team"].critic
    for factor, copy in enumerate(critic.copies, 1):
        copy.layer.weight.data[:], copy.layer.bias.data[:] = factor * torch.tensor([1, 10]), 0
    assert critic.outputs(steps([1.0, 3, 50], [True, True, False])).flatten().tolist() == values


@pytest.mark.trains
@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize(
    ("algorithm", "specs"),
    [("mappo", CHOICE), ("vdn", CHOICE), ("isac", CHOICE), ("maddpg", NUMBERS), ("masac", NUMBERS)],
)
def test_a_team_network_trains_as_planned(algorithm, specs, agents):
    config = echo(specs, agents=agents, envs=3, steps=3)
    updates = ["algorithm.updates=2"] * (algorithm != "mappo")
    plan = plan_of(config, f"algorithm={algorithm}", "model.type=team_mean", *updates)
    assert any(name.startswith("team/loss_") for name in run_and_compare(plan)[1][0])


def test_a_team_network_is_refused_where_there_is_no_agent_axis():
    diagnostic = only(checked(echo(CHOICE), "model.type=team_critic", "buffer=agent_rows"))
    assert (diagnostic.code, diagnostic.key) == ("S301", "model.type")
    assert (
        "team_mean sees the whole team, so it cannot learn from rows of one" in diagnostic.message
    )


@pytest.mark.trains
def test_a_critic_may_have_another_model_than_its_actor():
    plan = plan_of(echo(CHOICE), "model.type=team_critic")
    networks = plan.learning["team"].networks.values()
    assert [(each.role, each.scope) for each in networks] == [
        ("policy", "agent"),
        ("critic", "team"),
    ]
    run_and_compare(plan)


@pytest.mark.parametrize("model", [Mlp(), Gru(units=2)])
def test_named_heads_share_one_trunk(model):
    group = Group("team", Axis("agent", 2), plan_of(echo(CHOICE)).specs("env"), False, model)
    planned = group.policy_network(group.observations("team"), {"logits": 3, "value": 1})
    network = GroupNetwork("team", planned, "outputs", 1)
    outputs = network.outputs(steps([1.0, 2], [True, True], hidden=torch.zeros(1, 2, 2)))
    heads = network.split_heads(outputs)
    assert {name: each.shape for name, each in heads.items()} == {
        "logits": (1, 2, 3),
        "value": (1, 2, 1),
    }
    assert torch.equal(heads["value"], outputs[..., 3:])


def with_gradients(network, outputs):
    weights = torch.linspace(-1, 1, outputs.numel()).view(outputs.shape)
    return outputs, torch.autograd.grad((outputs * weights).sum(), list(network.parameters()))


@pytest.mark.trains
@pytest.mark.parametrize(
    ("hidden", "agents", "shared"),
    [
        ("[]", 1, True),
        ("[]", 3, False),
        ("[3,3]", 1, False),
        ("[3,3]", 3, True),
        ("[3,3] model.layer_norm=both", 1, True),
        ("[3,3] model.layer_norm=both", 3, False),
    ],
)
@pytest.mark.parametrize(
    "words", ["algorithm=mappo", "algorithm=maddpg", "algorithm=ippo model=gru buffer.slice_len=3"]
)
@pytest.mark.parametrize("small", [0, 10**9], ids=["by parts", "joined"])
def test_a_group_at_once_gives_what_each_agent_and_step_would(
    words, hidden, agents, shared, small, monkeypatch
):
    monkeypatch.setattr("shapewright_plugins.models.encoded.layers._SMALL_PRODUCT", small)
    seen = {"sets": box({"entity": 3}, {"feature": 3}), "index": discrete(3)}
    config = echo(NUMBERS | {"observation": seen}, agents=agents, envs=3, steps=3)
    options = [f"algorithm.share_parameters={shared}", *f"model.hidden={hidden}".split()]
    with training(config, *words.split(), *options, "buffer.batch_size=9") as run:
        batch, learner = run.source.collector.collect(), run.learners["team"]
    name = "actor" if "gru" in words else "critic"
    network = learner.context.network(name, writes="outputs", shared=shared)
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.5)
    given = {("team", "other_raw_actions"): Teammates(batch["team", "action"])}
    batch["team", "raw_action"], found = batch["team", "action"], []
    for is_group_module in (True, False):
        network._is_group_module = is_group_module
        outputs = (
            network.unroll(batch)[0] if "gru" in words else network.outputs(batch, overrides=given)
        )
        found.append(with_gradients(network, outputs))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [RecurrentNetwork, LstmNetwork])
def test_a_recurrent_network_gives_the_states_of_torchs_own_cell(kind):
    network = kind([3, 2], units=3, encoders=[[]], activation="relu")
    is_lstm = kind is LstmNetwork
    features, state = torch.randn(3, 3, 3, 3), torch.randn(3, 3, 6 if is_lstm else 3)
    unrolled = network(features, state)[..., 2:]
    for step in range(3):
        torch.testing.assert_close(network(features[:, step], state)[..., 2:], unrolled[:, step])
        rows, old = features[:, step].flatten(0, 1), state.flatten(0, 1)
        new = network.cell(rows, old.chunk(2, -1) if is_lstm else old)
        state = (torch.cat(new, -1) if is_lstm else new).view_as(state)
        torch.testing.assert_close(unrolled[:, step], state)


def actor_of(observation, *overrides):
    plan = plan_of(echo(CHOICE | {"observation": observation}), *overrides)
    return load_learners(plan, None)["team"].actor.copies[0]


@pytest.mark.parametrize(("layer_norm", "is_same"), [("inputs", True), ("none", False)])
def test_a_layer_norm_on_inputs_removes_their_scale_but_spares_short_ones(layer_norm, is_same):
    actor = actor_of({"long": box(3), "short": box(2)}, f"model.layer_norm={layer_norm}")
    long, short = torch.tensor([1.0, 2, 6]), torch.tensor([1.0, 2])
    assert torch.allclose(actor(long, short), actor(5 * long + 7, short), atol=1e-6) == is_same
    assert not torch.allclose(actor(long, short), actor(long, 5 * short + 7), atol=1e-6)


def test_a_hidden_layer_norm_follows_each_activation():
    kinds = [type(each).__name__ for each in actor_of(box(3), "model.layer_norm=hidden").trunk]
    assert kinds == ["Linear", "ReLU", "LayerNorm"] * 2 + ["Linear"]


@pytest.mark.parametrize("words", ["inputs", "hidden model.hidden=[8,2]"])
def test_a_layer_norm_over_too_few_numbers_is_refused(words):
    diagnostic = only(checked(echo(CHOICE), *f"model.layer_norm={words}".split()))
    assert (diagnostic.code, diagnostic.key) == ("S302", "model.layer_norm")


def test_weights_begin_orthogonal_and_those_of_the_last_layer_small():
    first, _, head = actor_of(box(3), "model.hidden=[8]").trunk
    torch.testing.assert_close(first.weight.T @ first.weight, 2 * torch.eye(3))
    torch.testing.assert_close(1e4 * head.weight @ head.weight.T, torch.eye(3))


def test_many_sets_of_entities_are_read_as_few_are():
    torch.manual_seed(0)
    encoder = EntityEncoder([3, 4, 4])
    sets = torch.randn(600, 5, 3) * (torch.rand(600, 5, 1) < 0.3)
    few_at_a_time = torch.cat([encoder(part) for part in sets.split(10)])
    found = [with_gradients(encoder, each) for each in (encoder(sets), few_at_a_time)]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert not encoder(torch.zeros(600, 5, 3)).any()


def test_choices_are_distributed_as_torchs_are():
    torch.manual_seed(0)
    logits = torch.randn(3, 3, 3)
    ours, theirs = MultiCategorical(logits), Independent(Categorical(logits=logits), 1)
    draws = ours.sample((4000,))
    shares = torch.nn.functional.one_hot(draws).float().mean(0)
    torch.testing.assert_close(shares, theirs.base_dist.probs, atol=0.04, rtol=0)
    torch.testing.assert_close(
        (ours.log_prob(draws[0]), ours.entropy(), ours.mode, ours.probs),
        (theirs.log_prob(draws[0]), theirs.entropy(), theirs.mode, theirs.base_dist.probs),
    )
