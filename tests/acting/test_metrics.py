"""`env.metrics` and `env.agent_returns` have the values that can be worked out on paper."""

import csv
from pathlib import Path

import pytest

import shapewright
from experiments import box, checked, clock, discrete, experiment, only, plan_of, run_and_compare

pytestmark = pytest.mark.trains


def reporting(metrics, target="Reporting", **args):
    config = clock(length=4, steps=16, **args)
    config["env"] |= {"target": f"user_code.{target}", "metrics": metrics}
    return config | {"eval": {"episodes": 2}}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("reduction", "value"),
    [
        ("last", (1 + 17) / 2),
        ("sum", (13 + 29) / 2),
        ("mean", (3.25 + 14.5) / 2),
        ("max", (7 + 17) / 2),
    ],
)
def test_each_agents_infos_are_reduced_over_its_own_life(reduction, value, workers):
    config = reporting({"level": reduction, "clock": "last"}, dies={"1": 2})
    _, (metrics,) = run_and_compare(plan_of(config, f"collector.workers={workers}"))
    assert metrics["team/level"] == metrics["eval/team/level"] == value
    assert metrics["team/clock"] == 4


def test_in_turns_each_info_counts_once():
    config = reporting({"level": "sum"}, "reporting_in_turns")
    (metrics,) = shapewright.run(config, "env.turn_based=true").metrics
    assert metrics["team/level"] == (13 + 53) / 2


def test_an_episode_without_the_key_is_0_in_a_sum_and_otherwise_needs_a_meaning():
    assert shapewright.run(reporting({"won": "sum"})).metrics[0]["team/won"] == 0.5
    with pytest.raises(shapewright.Fault, match="missing: 0") as raised:
        shapewright.run(reporting({"won": "last"}))
    assert only(raised.value).key == "env.metrics.won"
    for missing, mean in ((0, 0.5), ("skip", 1)):
        config = reporting({"won": {"reduce": "last", "missing": missing}})
        assert shapewright.run(config).metrics[0]["team/won"] == mean


def test_a_key_that_no_info_has_is_not_logged_as_0():
    with pytest.warns(UserWarning, match="no `info` has had `levle`"):
        assert "team/levle" not in shapewright.run(reporting({"levle": "sum"})).metrics[0]


@pytest.mark.parametrize("odd", ["'yes'", "[1, 2]", "{'a': 1}", "np.inf"])
def test_a_value_that_is_no_number_stops_the_run_at_its_key(odd):
    with pytest.raises(shapewright.Fault, match="`odd` in the info of `agent_0`") as raised:
        shapewright.run(reporting({"odd": "last"}, odd=odd))
    assert only(raised.value).key == "env.metrics.odd"


def test_the_other_libraries_give_their_infos():
    few = [
        "logger=none",
        "collector.num_envs=2",
        "collector.frames_per_batch=200",
        "collector.total_frames=200",
    ]
    lake = shapewright.run("env=frozen_lake", "env.metrics.prob=mean", *few).metrics[0]
    assert [value for name, value in lake.items() if name.endswith("/prob")] == pytest.approx(
        [1 / 3] * 2
    )
    vmas = shapewright.run(
        "env=navigation", "env.metrics={pos_rew:sum,final_rew:sum,agent_collisions:sum}", *few
    )
    (group,), (metrics,) = vmas.plan.learning, vmas.metrics
    parts = [metrics[f"{group}/{name}"] for name in vmas.plan.env.metrics]
    assert sum(parts) == pytest.approx(metrics[f"{group}/return"], abs=1e-4)

    spoil = "{'team.info.own': [[1, 3], [1, 3]], 'info.shared': [5, np.nan], 'info.other': 'text'}"
    config = experiment(
        "", {"observation": box(1), "action": discrete(2)}, args={"spoil": spoil}, steps=3
    )
    config["env"] |= {"library": "arrays", "target": "array_envs.Counters"}
    (metrics,) = shapewright.run(
        config, "env.metrics={own:{reduce:max,of:agent},shared:sum}"
    ).metrics
    assert (metrics["team/own"], metrics["team/shared"]) == (2, 2.5)


def test_a_torchrl_env_has_them_in_a_group_or_at_its_root():
    config = experiment(
        "", {"observation": box(1), "action": discrete(3)}, args={"batch": [2]}, steps=6
    )
    config["env"] |= {"library": "torchrl", "target": "torchrl_envs.Crowd"}
    (metrics,) = shapewright.run(config, "env.metrics={steps:last,index:sum}").metrics
    assert metrics["team/steps"] == metrics["team/episode_length"] == (3 * 2 + 2 * 3) / 5
    assert metrics["team/index"] == metrics["team/return"]


def test_they_are_scores_and_reach_the_report():
    config = reporting({"level": "max"}, dies={"1": 2})
    result = shapewright.run(
        config, "env.agent_returns=true", "eval.score=eval/team/agent_1/return"
    )
    assert (result.score, result.final("team/agent_0/return")) == (2, 4)
    shapewright.report(result.folder, "page", metrics=["team/episode_length"])
    with Path("page/scores.csv").open() as file:
        scores = {row["metric"]: float(row["iqm"]) for row in csv.DictReader(file)}
    assert scores == {
        **dict.fromkeys(["team/return", "eval/team/return", "team/episode_length"], 3),
        **dict.fromkeys(["team/level", "eval/team/level"], 12),
        "eval/team/agent_1/return": 2,
    }
    with pytest.raises(shapewright.Fault, match="did you mean `team/level`"):
        shapewright.report(result.folder, metrics=["team/levle"])


@pytest.mark.parametrize(
    "metrics", ["{return:sum}", "{loss_x:sum}", "{kl:max}", "{a:median}", "[a]"]
)
def test_a_wrong_metric_is_refused(metrics):
    assert only(checked(clock(), f"env.metrics={metrics}")).key.startswith("env.metrics")
