import pytest
import torch
from tensordict import TensorDict

from experiments import box, checked, discrete, echo, only, plan_of, run_and_compare
from shapewright.component import Group
from shapewright.runtime.learning.learners import load_learners
from shapewright.runtime.policies.networks import GroupNetwork
from shapewright.shapes import Axis
from shapewright_plugins.models.encoded import Gru, Mlp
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


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("buffer=agent_rows", "team_mean sees the whole team, so it cannot learn from rows of one"),
        ("algorithm=qmix", "qmix reads the state once for the team"),
    ],
)
def test_a_team_network_is_refused_where_there_is_no_agent_axis(override, message):
    diagnostic = only(checked(echo(CHOICE), "model.type=team_critic", override))
    assert (diagnostic.code, diagnostic.key) == ("S301", "model.type")
    assert message in diagnostic.message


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
