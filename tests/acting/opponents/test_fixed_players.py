"""Random and scripted players: where they sit, what they get, and what they are left out of."""

import numpy as np
import pytest
import torch

import players
import shapewright
from experiments import (
    box,
    clock,
    discrete,
    echo,
    experiment,
    first_batch,
    only,
    training,
    two_groups,
    written,
)
from players import higher, higher_in_groups, script
from shapewright import Fault
from shapewright.backend.tensors import leaves
from toy_envs import Relay

pytestmark = pytest.mark.trains
RANDOM = {"type": "random"}


@pytest.fixture(autouse=True)
def _no_calls_yet():
    players.CALLS.clear()


def last_metrics(config, *overrides):
    with training(config, *overrides) as run:
        return list(run.train())[-1]


def relay(**sections):
    specs = {"observation": discrete(5), "action": discrete(4)}
    config = experiment(
        "Relay", specs | {"action_mask": {"kind": "binary", "shape": [4]}}, **sections
    )
    config["env"]["turn_based"] = True
    return config


@pytest.mark.parametrize("workers", [0, 2])
def test_one_agent_of_a_group_is_played_by_name_and_is_absent_to_the_learner(workers):
    config = clock(agents=3, sections={"policies": {"agent_1": script(action=4)}})
    team = first_batch(config, f"collector.workers={workers}")
    assert (team["team", "action"][..., 1] == 4).all()
    assert team["team", "mask"].flatten(0, 1).unique(dim=0).tolist() == [[True, False, True]]
    assert team["next", "team", "reward"].mean((0, 1)).flatten().tolist() == [1, 0, 1]
    assert [each.tolist() for each, _ in players.CALLS[:3]] == [[1, 0, 2], [1, 0, 2], [1, 1, 2]]


def test_an_agents_entry_goes_before_its_groups():
    fixed = {"reds": script(action=1), "reds_1": script(action=2)}
    batch = first_batch(two_groups(discrete(3), discrete(3), policies=fixed))
    assert batch["reds", "action"].flatten(0, 1).unique(dim=0).tolist() == [[1, 2]]


def test_a_script_is_called_once_for_each_action_and_never_for_the_dead():
    first_batch(clock(envs=1, dies={"1": 2}, sections={"policies": {"agent_1": script()}}))
    assert [each[1] for each, _ in players.CALLS] == [0, 1]


def test_in_turns_a_script_moves_only_on_its_own_with_the_envs_own_values():
    first_batch(relay(envs=1, steps=4, policies={"player_1": script("first_legal")}))
    assert [(seen, mask.tolist()) for seen, mask in players.CALLS] == [
        (1, [0, 1, 0, 0]),
        (3, [0, 0, 0, 1]),
    ]
    assert players.CALLS[0][1].dtype == np.int8
    assert {1: "hashable"}[players.CALLS[0][0]]


def test_a_script_sees_no_transform_and_nested_leaves_as_the_env_has_them():
    seen = {"pos": box(2, low=5, high=6), "pair": {"0": discrete(2), "1": box(1)}}
    config = echo({"observation": seen, "action": discrete(2)}, policies={"team_0": script()})
    first_batch(config, "transforms=[{type:normalize},{type:stack_frames,n:2}]")
    observation, mask = players.CALLS[0]
    assert mask is None
    assert observation["pos"].shape == (2,)
    assert observation["pos"].min() >= 5
    assert isinstance(observation["pair"], tuple)


def test_a_script_answers_with_an_index_where_only_the_config_has_a_one_hot():
    config = clock(sections={"policies": {"agent_0": script(action=3)}})
    config["specs"]["team"]["action"] = {"kind": "one_hot", "shape": [5]}
    assert (first_batch(config)["team", "action"][:, :, 0].float().argmax(-1) == 3).all()


def test_a_class_is_built_anew_for_each_agent_and_episode():
    fixed = {"agent_0": script("Counting", start=1), "agent_1": script("Counting", start=1)}
    batch = first_batch(clock(agents=3, length=3, sections={"policies": fixed}))
    assert (
        batch["team", "action"][..., :2].transpose(1, 2).flatten(0, 1).tolist()
        == [[1, 2, 3, 1, 2]] * 4
    )


@pytest.mark.parametrize(
    ("spec", "action", "text"),
    [
        (discrete(3), 3, "returned 3 for `team_1`"),
        (discrete(3), -1, "returned -1"),
        (discrete(3), 1.5, "returned the value 1.5"),
        (discrete(3), [1], "returned [1] int64"),
        (discrete(3), None, "returned none"),
        (discrete(3), "left", "returned a str"),
        (box(2, low=-1, high=1), [0, 1.5], "returned [0.0, 1.5]"),
        (box(2), [0, float("nan")], "returned [0.0, nan]"),
        (box(2), 0.5, "returned [] float64"),
        ({"kind": "one_hot", "shape": [3]}, [1, 1, 0], "returned [True, True, False]"),
    ],
)
def test_a_misshapen_action_stops_the_run_by_name(spec, action, text):
    config = echo(
        {"observation": box(1), "action": spec}, policies={"team_1": script(action=action)}
    )
    with pytest.raises(Fault) as caught:
        shapewright.run(written(config))
    found = only(caught.value)
    assert (found.code, found.key, found.file) == ("S518", "policies.team_1.target", "exp.yaml")
    assert f"`players.always` {text}" in found.message


def test_an_illegal_action_stops_the_run_and_shows_the_mask():
    with pytest.raises(Fault, match=r"(?s)illegal action 0 for `player_1`.*\[0, 1, 0, 0\]"):
        first_batch(relay(policies={"player_1": script()}))


def test_random_play_is_legal_and_uniform():
    assert last_metrics(relay(policies={"player_0": RANDOM}))["team/fixed/return"] == 2 + 4
    actions = first_batch(higher(steps=300, policies={"left": RANDOM}))["team", "action"][..., 0]
    assert actions.flatten().bincount().tolist() == pytest.approx([200] * 3, abs=40)


@pytest.mark.parametrize("section", ["policies", "eval.policies"])
def test_an_agent_that_the_env_lacks_is_refused_before_any_training(section):
    with pytest.raises(Fault, match=r"(?s)no agent `agent_2`.*`agent_0` and `agent_1`"):
        first_batch(clock(), f"{section}.agent_2.type=random", "eval.episodes=1")


def test_returns_and_wins_of_learners_and_fixed_players_are_apart():
    config = higher(
        steps=200, policies={"right": script(action=1)}, eval={"policies": {"right": script()}}
    )
    with training(config, "env.agent_returns=true") as run:
        (metrics,) = run.train()
        named = run.source.batch["team", "action"][..., 0].flatten().double()
    assert (
        metrics["team/return"] == pytest.approx(named.mean() - 1) == -metrics["team/fixed/return"]
    )
    rates = [metrics[f"team/{name}_rate"] for name in ("loss", "draw", "win")]
    assert rates == pytest.approx((named.long().bincount() / 400).tolist())
    assert {"team/agent_0/return", "team/fixed/agent_1/return"} <= metrics.keys()
    assert "team/agent_1/return" not in metrics
    assert metrics["eval/team/loss_rate"] == 0


def test_the_score_is_the_learners_alone():
    drawn, fixed = {"episodes": 20, "sample": True}, {"blues": script(action=2)}
    for sections in ({"policies": fixed, "eval": drawn}, {"eval": drawn | {"policies": fixed}}):
        result = shapewright.run(written(higher_in_groups(**sections)))
        last = result.metrics[-1]
        assert result.score == last["eval/reds/return"] == -last["eval/blues/return"] < 0


@pytest.mark.parametrize(
    ("overrides", "held"),
    [
        ("buffer=team_rows", set()),
        ("buffer=agent_rows", set()),
        ("algorithm=mappo", {"blues.observation"}),
        ("algorithm=masac algorithm.critic_actions=all algorithm.updates=1", {"blues.observation"}),
    ],
)
def test_a_group_with_no_learner_has_no_buffer_but_what_a_critic_reads(overrides, held):
    config = two_groups(discrete(3), discrete(3), policies={"blues": RANDOM})
    with training(config, *overrides.split()) as run:
        list(run.train())
        (buffer,) = run.source.buffers
        assert list(run.learners) == ["reds"]
        assert {key for key in buffer.allocated() if "blues" in key} == held


class _Loud(players.Higher):
    """Pays and shows `right` what it is told to, and `left` what it would without it."""

    def __init__(self, noise):
        super().__init__(length=3)
        self.noise = noise

    def observe(self, agent):
        return np.array([self.noise * (agent == "right") + self.t], np.float32)

    def reward(self, agent, action):
        return self.noise if agent == "right" else float(action)


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm=ippo",
        "algorithm=ippo buffer=agent_rows algorithm.normalize_values=true",
        "algorithm=ippo model=attention",
        "algorithm=ippo model=gru buffer.slice_len=2",
        "algorithm=iql buffer.sampler=prioritized buffer.n_step=2",
        "algorithm=vdn",
        "algorithm=isac",
    ],
)
def test_nothing_that_a_fixed_player_sees_does_or_earns_moves_a_weight(overrides, monkeypatch):
    monkeypatch.setattr(players, "Loud", _Loud, raising=False)

    def weights(noise, action):
        config = players.game(
            "Loud", discrete(3), args={"noise": noise}, policies={"right": script(action=action)}
        )
        replay = ["algorithm.updates=3"] * ("ippo" not in overrides)
        with training(config, *overrides.split(), *replay, "collector.total_frames=30") as run:
            before = run.learners["team"].snapshot()
            list(run.train())
            return before, run.learners["team"].snapshot()

    (before, quiet), (_, loud) = weights(0, 0), weights(50, 2)
    flat = [
        [t for part in each.values() if part for t in part.values()]
        for each in (before, quiet, loud)
    ]
    assert not all(map(torch.equal, flat[0], flat[1]))
    torch.testing.assert_close(flat[1], flat[2])


def test_with_nobody_learning_a_run_is_a_baseline_that_can_be_resumed():
    config = higher(policies={"left": script(action=2), "right": script()}, eval={"episodes": 1})
    with pytest.warns(UserWarning, match="nobody learns"):
        result = shapewright.run(written(config), "env.agent_returns=true")
    assert result.metrics[-1]["team/agent_0/return"] == 2
    assert len(shapewright.resume(result.folder, "collector.total_frames=20").metrics) == 2


def test_a_recording_has_what_the_fixed_players_did_and_earned(cli):
    config = higher(policies={"left": script(action=2), "right": script()})
    assert cli("record", written(config), "--random", "--episodes", 2, "-o", "data.json")[0] == 0
    config = higher(dataset={"path": "data.json"}, algorithm={"type": "bc"})
    with training(config) as run:
        held = leaves(run.source.buffers[0].contents())
    assert held["team.action"].tolist() == [[[2, 0]] * 2]
    assert held["next.team.reward"].flatten().tolist() == [2, -2] * 2


def test_a_loaded_policy_plays_beside_its_fixed_players_and_exports_without_them():
    result = shapewright.run(written(relay(policies={"player_1": script("first_legal")})))
    env, policy = Relay(), shapewright.load(result.folder)
    env.reset()
    episode = policy.start(env)
    players.CALLS.clear()
    for _ in range(4):
        env.step(episode())
    assert [seen for seen, _ in players.CALLS] == [1, 3]

    result = shapewright.run(written(higher_in_groups(policies={"blues": RANDOM})))
    assert shapewright.load(result.folder).module()(torch.zeros(4, 1, 1)).shape == (4, 1)
    with pytest.raises(Fault, match="`blues` has not learnt"):
        shapewright.export(result.folder, "out.pt2", group="blues")


def test_check_build_imports_a_script_and_tries_its_arguments():
    config = higher(policies={"left": script(acton=1)})
    assert shapewright.check(written(config)).diagnostics == ()
    found = only(shapewright.check(written(config), build=True))
    assert (found.key, found.help) == ("policies.left.args.acton", "did you mean `action`?")


@pytest.mark.parametrize("body", ["pass", "def __call__(self, observation): ..."])
def test_a_class_that_cannot_be_called_so_is_refused(body):
    written(f"class Bot:\n    {body}\n", "bots.py")
    config = higher(policies={"left": {"type": "scripted", "target": "bots.Bot"}})
    assert "has no `__call__(self," in only(shapewright.check(written(config), build=True)).message


def test_an_exception_in_a_script_keeps_its_traceback_and_names_the_agent():
    with pytest.raises(AttributeError) as caught:
        first_batch(higher(policies={"right": script("first_legal")}))
    assert caught.value.__notes__ == ["`players.first_legal` played `right`"]
