"""Action bounds that stand for "no limit"."""

import numpy as np
import pytest

import shapewright
from experiments import box, checked, echo, first_batch, only, plan_of, written
from shapewright.component import EnvSource
from shapewright.config import Loader
from shapewright.config.migration import migrated
from shapewright.probing.declaring import declaration
from shapewright.runs.planning import check_config

INF = float("inf")
MAX32, MAX64 = float(np.finfo(np.float32).max), float(np.finfo(np.float64).max)


def pushing(low, high, **options):
    return echo({"observation": box(1), "action": box(2, low=low, high=high, **options)})


def bounds(plan):
    action = plan.specs("env")["team.action"]
    return action.low, action.high


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-MAX32, MAX32, (None, None)),
        (-MAX64, MAX64, (None, None)),
        (-65504, 65504, (None, None)),
        (0, 1e9, (0, None)),
        ([-1e30, -2], [5, 2], ((-INF, -2), (5, 2))),
        (-50, 90000, (-50, 90000)),
        (2e9, 5e9, (2e9, 5e9)),
    ],
)
def test_a_huge_bound_is_no_bound(low, high, expected):
    assert bounds(plan_of(pushing(low, high))) == expected


def test_a_doubtful_bound_needs_a_choice():
    assert only(checked(pushing(0, 1e6))).key == "specs.team.action.high"
    assert bounds(plan_of(pushing(0, 1e6), "env.action_bounds=declared")) == (0, 1e6)


def test_an_algorithm_that_needs_bounds_asks_for_real_ones():
    report = checked(pushing(-MAX32, MAX32), "algorithm=isac")
    assert "a huge bound counts as none" in str(shapewright.Fault(*report.diagnostics))


def test_a_run_from_before_the_option_keeps_its_bounds():
    stored = plan_of(pushing(-1, 1)).model_copy(update={"defaults": {}})
    config = Loader(written(pushing(-MAX32, MAX32))).compose([])
    assert bounds(check_config(migrated(config, stored)).plan) == (-MAX32, MAX32)


@pytest.mark.trains
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("limit", "dtype"), [(MAX32, "float32"), (MAX64, "float64"), (1e6, "float32")]
)
def test_actions_in_a_space_with_huge_bounds_are_of_order_one(limit, dtype):
    config = pushing(-limit, limit, dtype=dtype)
    config["specs"]["team"]["action"] = box(2, dtype=dtype)
    assert 0.5 < first_batch(config)["team", "action"].abs().max() < 4


@pytest.mark.trains
def test_probe_leaves_out_a_huge_bound():
    args = pushing(0, MAX32)["env"]["args"] | {"state": box(1)}
    text, problems = declaration(EnvSource(id=None, target="toy_envs.Echo", args=args))
    assert problems == []
    assert "action: {kind: continuous, shape: [2], dtype: float32, low: 0}" in text
