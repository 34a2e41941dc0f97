"""A stochastic policy is scored with sampled and with greedy actions, and the better is kept."""

import json
from pathlib import Path
from statistics import fmean

import pytest

import shapewright
from experiments import box, clock, discrete, lines, only, written
from projects import project
from shapewright import Fault
from team_envs import Corridor

pytestmark = pytest.mark.trains
RUN = "hydra.run.dir=run"


def corridor(**sections):
    return {
        "agents": {"a": 1},
        "env": {"library": "gymnasium", "target": "team_envs.Corridor"},
        "specs": {"a": {"observation": box(1), "action": discrete(2)}},
        "collector": {"num_envs": 8, "frames_per_batch": 8, "total_frames": 8},
        "logger": {"mode": "disabled"},
    } | sections


def in_a_plain_loop(policy, **options):
    env, returns = Corridor(), []
    for _ in range(4):
        (seen, info), is_over = env.reset(), False
        act = policy.start(env, **options)
        returns.append(0)
        while not is_over:
            seen, reward, *flags, info = env.step(act(seen, info))
            returns[-1], is_over = returns[-1] + reward, any(flags)
    return fmean(returns)


def test_a_policy_that_must_be_random_is_scored_and_used_with_sampled_actions(cli):
    assert (
        "evaluated with sampled actions; greedy ones earn -60.00"
        in cli(written(corridor()), RUN)[1]
    )
    (last,) = lines("run/metrics.jsonl")
    assert (last["eval/a/greedy_return"], last["eval/sampled"]) == (-60, 1)
    assert last["eval/a/return"] == last["eval/a/sampled_return"] > -30
    outcome = json.loads(Path("run/outcome.json").read_text())
    assert (outcome["score"], outcome["sampled"]) == (last["eval/a/return"], True)
    assert shapewright.evaluate("run")["eval/a/return"] == last["eval/a/return"]
    assert "eval/a/return: -60.00" in cli("eval", "run", "--greedy")[1]
    assert shapewright.evaluate("run", "eval.sample=auto")["eval/a/greedy_return"] == -60
    policy = shapewright.load("run")
    assert in_a_plain_loop(policy) > -40 > in_a_plain_loop(policy, greedy=True)
    assert shapewright.export("run", "policy.pt2").samples
    frozen = "eval.policies.a={type:frozen,run:run}"
    assert shapewright.evaluate("run", frozen)["eval/a/return"] > -30
    assert (
        shapewright.evaluate("run", frozen, "eval.policies.a.sample=false")["eval/a/return"] == -60
    )


def test_greedy_actions_are_kept_where_they_are_better():
    last = shapewright.run(project(layers="def answer(cue):\n    return cue / 50\n"), RUN).metrics[
        -1
    ]
    assert (
        last["eval/p/sampled_return"] < last["eval/p/greedy_return"] == last["eval/p/return"] == 4
    )
    assert shapewright.evaluate("run")["eval/sampled"] == 0


def test_exploration_noise_is_no_way_to_act():
    result = shapewright.run(project(algorithm="iql"), "algorithm.final_epsilon=1", RUN)
    assert [name for name in result.metrics[-1] if "sampled" in name] == []
    pairings = shapewright.match("run", "random", episodes=4).pairings
    assert {each.mean_return for each in pairings if each.player == "run"} == {4}


def test_evaluation_episodes_follow_the_runs_seed_and_not_its_method():
    config = clock(sections={"eval": {"episodes": 4}})
    config["env"] |= {"target": "team_envs.Skirmish", "args": {"sides": {"s": ["a_0", "a_1"]}}}
    config["specs"]["team"] = {"observation": box(1), "action": discrete(2)}
    settings = [
        "seed=0",
        "seed=0 algorithm=mappo",
        "seed=1",
        "seed=0 eval.seed=7",
        "seed=1 eval.seed=7",
    ]
    first, method, second, *fixed = (shapewright.run(config, s.split()).score for s in settings)
    assert (first == method != second, fixed[0] == fixed[1]) == (True, True)


def test_an_evaluation_builds_no_more_envs_than_it_has_episodes():
    Corridor.made = 0
    sizes = "collector={num_envs:64,frames_per_batch:64,workers:0}"
    shapewright.run(corridor(), RUN, sizes, "eval.episodes=1")
    assert 64 < Corridor.made < 80
    Corridor.made = 0
    shapewright.evaluate("run", episodes=2)
    assert 2 <= Corridor.made < 10


@pytest.mark.parametrize("algorithm", ["mappo", "qmix", "masac"])
def test_a_policy_is_scored_in_a_team_that_its_critic_does_not_fit(algorithm):
    critic = ["model.critic={type:mlp}"]
    shapewright.run(project(algorithm=algorithm), *critic, RUN)
    assert shapewright.evaluate("run", "agents.p=5")["eval/p/return"] == 4


def test_a_network_that_was_never_trained_is_neither_scored_nor_exported():
    fixed = "policies.p_1={type:scripted,target:cues.right}"
    shapewright.run(project(algorithm="happo"), "model.critic={type:mlp}", fixed, RUN)
    with pytest.raises(Fault) as refusal:
        shapewright.evaluate("run", "policies=null")
    assert only(refusal.value).code == "S306"
    with pytest.raises(Fault, match="`p_1` was never trained"):
        shapewright.export("run", "policy.pt2")
    with pytest.raises(Fault, match="`p_1` was never trained"):
        shapewright.load("run").network(agent=1)
    assert shapewright.load("run").network(agent=0).outputs == 3


def test_the_best_policy_is_scored_again_against_other_opponents():
    best = ["checkpoint={best:true,every:8}", "eval.score=eval/p/win_rate"]
    shapewright.run(project(), RUN, *best, "eval.policies.p_1={type:scripted,target:cues.wrong}")
    before = Path("run/checkpoints/best.pt").read_bytes()
    shapewright.resume("run", "collector.total_frames=16", "eval.policies.p_1.target=cues.right")
    assert Path("run/checkpoints/best-8.pt").read_bytes() == before
    assert shapewright.evaluate("run/checkpoints/best.pt")["frames"] == 16  # both now score 0
    shapewright.resume("run", "collector.total_frames=24", "eval={score:frames,goal:min}")
    assert shapewright.evaluate("run/checkpoints/best.pt")["frames"] == 16
