from pathlib import Path

import pytest

from shapewright.reporting.grouping import configs_of
from shapewright.reporting.measures import measures_of
from shapewright.reporting.runs import find_runs
from shapewright.reporting.shape_flow import flows_of
from shapewright.reporting.statistics import estimate
from shapewright.reporting.table import rounded
from shapewright.reporting.tasks import with_tasks


def configs():
    return with_tasks(configs_of(find_runs(Path("runs"))))


def only_result():
    (measure,) = measures_of(configs())
    (result,) = measure.results
    return result


@pytest.mark.parametrize(
    ("values", "iqm"),
    [
        ([7], 7),
        ([0, 1, 8], 3),
        ([100, 1, 4, 2], 3),
        ([-50, 1, 2, 6, 99], 3),
        ([0, 0, 1, 2, 3, 6, 50, 90], 3),
    ],
)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(values, iqm):
    assert estimate(values).iqm == iqm


def test_the_interval_is_that_of_all_possible_resamples():
    # Of the 3,125 resamples of five, 21 have the middle (1, 1, 1) and 70 have (1, 1, 2). So the
    # 2.5% point, the 79th, is 4/3, and by symmetry the 97.5% point is 14/3.
    assert estimate([4, 1, 5, 2, 3]) == pytest.approx((3, 4 / 3, 14 / 3))
    assert estimate([0, 10]) == (5, 0, 10)
    assert estimate([7]) == (7, None, None)


def test_a_column_shares_its_decimals_but_shows_no_small_score_as_zero():
    assert [rounded(value, 313.42) for value in (313.42, -80, 0.0123)] == [
        "313.4",
        "-80.0",
        "0.0123",
    ]
    assert [rounded(value, value) for value in (0, 12345.6, 2e12)] == ["0", "12,346", "2e+12"]


def test_a_curve_joins_the_seeds_that_have_a_value_and_keeps_dead_runs_apart(job):
    job(0, "seed=0", [0, None, 4, 6])
    job(1, "seed=1", [None, 10, 20, None])
    job(2, "seed=2", [500, 600], status="running", iterations=4)
    result = only_result()
    assert result.curve == {
        10: (0, None, None),
        20: (6, 2, 10),
        30: (12, 4, 20),
        40: (6, None, None),
    }
    assert result.partial == [{10: 500, 20: 600}]


def test_a_long_curve_is_averaged_in_stretches_but_its_score_is_not(job):
    job(0, metrics=range(400))
    job(1, "seed=1", range(8), status="running")
    result = only_result()
    assert (len(result.curve), result.curve[40].iqm, result.curve[4000].iqm) == (100, 1.5, 397.5)
    assert result.partial == [{40: 1.5, 80: 5.5}]
    assert result.finals == [394.5]


def test_the_table_counts_finished_runs_alone(job, scores):
    for seed, value in enumerate([-4, -1, -5, -2, -3]):
        job(f"a{seed}", f"lr=1 seed={seed}", [value])
    job("a5", "lr=1 seed=5", [900], status="running")
    job("b0", "lr=2", [99, 99, 1, *[None] * 8, 4])
    job("c0", "lr=3", [900], status="failed")
    job("d0", "lr=4", None, status="failed")
    assert scores("lr", "iqm", "low", "high", "seeds", "left_out", "note") == [
        ("1", "-3", "-4.666666667", "-1.333333333", "5", "1", ""),
        ("2", "2.5", "", "", "1", "0", "one seed, so no interval"),
        ("3", "", "", "", "0", "1", "no run finished"),
        ("4", "", "", "", "0", "1", "no run finished"),
    ]


def test_a_last_evaluation_that_is_not_finite_is_not_replaced_by_an_earlier_one(job):
    for seed, last in enumerate([2, 4, float("nan")]):
        job(seed, f"seed={seed}", [{"eval/team/return": 50}, {"eval/team/return": last}])
    result = only_result()
    assert (result.score, result.note) == ((3, 2, 4), "no final value in 1 of 3 finished runs")


def test_each_env_has_its_own_panel(job):
    job(0, "env=a", config={"env": {"id": "Hill"}})
    job(1, "env=b", config={"env": {"target": "mine.pole"}})
    assert [(m.task, len(m.results)) for m in measures_of(configs())] == [
        ("Hill", 1),
        ("mine.pole", 1),
    ]


def test_an_offline_run_is_measured_by_updates(job, scores):
    metrics = [
        {"frames": 0, "updates": 100, "team/loss_actor": 2, "held_out/team/accuracy": 0.25},
        {"frames": 0, "updates": 200, "team/loss_actor": 1, "held_out/team/accuracy": 0.75},
    ]
    job(0, metrics=metrics, stages=["dataset", "env", "sample"])
    assert scores("metric", "iqm") == [("held_out/team/accuracy", "0.75"), ("team/loss_actor", "1")]
    accuracy = measures_of(configs())[0]
    assert (accuracy.unit, list(accuracy.results[0].curve)) == ("updates", [100, 200])


def test_losses_stand_in_only_where_a_run_has_no_return(job):
    job(0, metrics=[{"team/loss_critic": 3, "team/return": 1}])
    assert [measure.metric for measure in measures_of(configs())] == ["team/return"]
    job(1, "eval.episodes=0", [{"team/loss_critic": 3}])
    assert [measure.metric for measure in measures_of(configs())] == [
        "team/return",
        "team/loss_critic",
    ]


@pytest.mark.parametrize(
    ("observed", "blocks"),
    [
        ([3, 2, 4], [("env", 3, "batch"), ("agent", 2, "wrong"), ("feature", 4, "feature")]),
        ([3, 4], [("?", 3, "wrong"), ("?", 4, "wrong")]),
        (None, None),
    ],
)
def test_one_run_s_mismatch_leads_its_stage_though_other_runs_agree(job, observed, blocks):
    job("other", "a=1", stages=["env"])
    job("right", "a=2")
    job("wrong", "a=2", status="failed", observed={"observed": observed})
    flow, other = flows_of(configs())
    action, observation = flow.stages[-1].leading
    assert (action.verdict, action.observed, action.runs) == ("differs", blocks, ["wrong"])
    assert observation.verdict == "ok"
    assert (flow.count("ok"), flow.count(), other.count("ok"), other.count()) == (5, 6, 2, 2)


def test_a_tensor_that_no_run_reached_is_not_counted_as_right(job):
    (job(0, status="running") / "trace.jsonl").unlink()
    (flow,) = flows_of(configs())
    assert (flow.count("ok"), flow.count("unseen")) == (0, 6)


def test_a_score_says_whether_its_actions_were_sampled_and_shows_only_the_better_way(job, scores):
    names = ("team/return", "team/team_return", "eval/team/return", "eval/team/greedy_return")
    for seed, sampled in enumerate((1, 1, 0)):
        job(seed, f"seed={seed}", [dict.fromkeys(names, 2) | {"eval/sampled": sampled}])
    job("fixed", "sample=true", [{"eval/team/return": 2}], evaluation={"sample": True})
    assert scores("metric", "actions") == [
        ("team/return", ""),
        ("eval/team/return", "sampled in 2 runs, greedy in 1"),
        ("eval/team/return", "sampled"),
    ]
