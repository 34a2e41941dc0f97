"""The rules for `policies`, `self_play` and `init` that need no other run."""

import pytest

from datasets import batch, offline, saved
from experiments import checked, clock, only, plan_of
from players import higher, higher_in_groups
from shapewright import Fault

RANDOM = "type=random"


@pytest.mark.parametrize(
    ("overrides", "code", "text"),
    [
        (f"env=simple_tag policies.adversary.{RANDOM}", "S305", "did you mean `adversaries`?"),
        (f"env=simple_tag policies.prey_0.{RANDOM}", "S305", "`env.groups` names the agents"),
        (f"env=tictactoe policies.playres.{RANDOM}", "S305", "did you mean `players`?"),
        (
            f"env=simple_tag policies.agent_0.{RANDOM} policies.agent_1.{RANDOM}",
            "S305",
            "2 agents of `agents` are named, but it has 1",
        ),
        ("env=simple_tag policies.agents=random", "S109", "should be a mapping"),
        ("env=simple_tag policies.agents.type=scriptd", "S111", "did you mean `scripted`?"),
        ("env=simple_tag policies.agents={type:scripted,target:flee}", "S109", "`module.Class`"),
        ("env=simple_tag policies.agents.type=frozen", "S110", "needs `run`"),
        ("env=simple_tag eval.policies.agents={type:random,run:x}", "S108", "has no key `run`"),
        ("env=cartpole self_play.pool=2", "S305", "only one agent"),
        ("env=tictactoe self_play.latest=2", "S109", "at most 1"),
        ("env=tictactoe self_play.pool=1001", "S109", "at most 1000"),
        ("env=tictactoe self_play.groups=[player]", "S305", "did you mean `players`?"),
        ("env=tictactoe model=attention", "S305", "and so its opponent"),
        ("env=simple_spread algorithm=vdn self_play.pool=2", "S305", "adds up the rewards"),
        ("env=tictactoe self_play.every=10000000", "S403", "only snapshot is the untrained"),
        (f"env=tictactoe self_play.pool=2 policies.player_1.{RANDOM}", "S403", "no second side"),
        (f"env=cartpole policies.agent.{RANDOM}", "S403", "nobody learns"),
        ("env=tictactoe env.metrics.win_rate=last", "S109", "another metric"),
        ("env=simple_tag eval.score=eval/agents/win_rate", "S109", "logs no metric"),
        ("env=cartpole init.groups.agent=null", "S110", "needs `run`"),
    ],
)
def test_one_cause_gives_one_message(overrides, code, text):
    found = only(checked(None, *overrides.split()))
    assert found.code == code
    assert text in str(Fault(found))


@pytest.mark.parametrize(
    ("overrides", "learning"),
    [
        (f"policies.agents.{RANDOM}", ["adversaries"]),
        (f"policies.agent_0.{RANDOM}", ["adversaries"]),
        (f"policies.agent_0.{RANDOM} agents.agents=2", ["adversaries", "agents"]),
        (f"policies.agents.{RANDOM} policies.agent_3.{RANDOM} agents.agents=0", ["adversaries"]),
        ("policies.agents=null", ["adversaries", "agents"]),
    ],
)
def test_a_group_learns_while_it_has_an_agent_that_is_not_listed(overrides, learning):
    report = checked(None, "env=simple_tag", *overrides.split())
    assert report.diagnostics == ()
    assert list(report.plan.learning) == learning


def test_a_fixed_groups_action_need_not_fit_the_algorithm():
    config = higher_in_groups(policies={"blues": {"type": "random"}})
    config["specs"]["blues"] = config["specs"]["blues"] | {
        "action": {"kind": "binary", "shape": [2]}
    }
    assert checked(config, "algorithm=iql").diagnostics == ()


@pytest.mark.parametrize(
    "override", ["self_play=null", "~self_play", f"policies.player_1.{RANDOM}"]
)
def test_a_presets_self_play_gives_way_in_silence(override):
    report = checked(None, "env=tictactoe", override)
    assert report.diagnostics == ()
    assert (report.plan.self_play, report.plan.evaluation.policies) == (None, ())


def test_self_play_is_evaluated_against_random_play_unless_others_are_named():
    evaluation = plan_of(higher(self_play={"every": 1})).evaluation
    assert [(each.type, each.group) for each in evaluation.policies] == [("random", "team")]
    assert evaluation.rotates
    assert not plan_of(
        higher(self_play={"every": 1}), f"eval.policies.left.{RANDOM}"
    ).evaluation.rotates


def test_a_win_rate_is_a_score_to_raise():
    plan = plan_of(
        None, "env=tictactoe", "eval.score=eval/players/win_rate", "checkpoint.best=true"
    )
    assert plan.evaluation.goal == "max"


def test_a_dataset_goes_with_neither_self_play_nor_one_fixed_agent():
    saved(batch())
    config = clock(sections={"dataset": {"path": "data.json"}, "algorithm": {"type": "bc"}})
    for override in ("self_play.pool=1", f"policies.agent_0.{RANDOM}", f"policies.team.{RANDOM}"):
        assert "S305" in [each.code for each in checked(config, override).diagnostics]
    assert (
        "no env to evaluate in" in only(checked(offline(), f"eval.policies.team.{RANDOM}")).message
    )


def test_explain_says_who_plays(cli):
    printed = cli("explain", "env=simple_tag", "policies.agent_0={type:scripted,target:my.flee}")[1]
    assert "agent_0 of agents  my.flee" in printed
    assert "agents actor" not in printed


def test_with_nobody_learning_the_buffers_settings_do_not_matter():
    assert checked(higher(), f"policies.team.{RANDOM}", "buffer.batch_size=999").ok
