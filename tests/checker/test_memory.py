"""The self-play pool counts towards the memory that a run needs."""

import pytest

import shapewright
from experiments import checked, clock, only, plan_of, written
from shapewright import Fault, machine
from shapewright.building import build

LARGE = ["env=simple_tag", "model={type:mlp,hidden:[4096,4096]}", "self_play.pool=1000"]
LONG = ["self_play.every=1", "collector.total_frames=1e8"]


@pytest.fixture(autouse=True)
def _with_16_gib(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 16 * 2**30)


def test_a_pool_beyond_the_memory_is_refused(cli):
    diagnostic = only(checked(None, *LARGE, *LONG))
    assert (diagnostic.code, diagnostic.key) == ("S404", "self_play.pool")
    assert "a pool of 1000 snapshots needs at least 251.1 GiB" in diagnostic.message
    status, printed = cli(*LARGE, *LONG)
    assert (status, "error[S404]" in printed) == (1, True)
    assert not checked(None, *LARGE, *LONG, "self_play.pool=50").diagnostics


@pytest.mark.parametrize("more", ["distributed.processes=2", "algorithm.share_parameters=false"])
def test_each_process_and_each_unshared_policy_has_its_own_copy(more):
    assert only(checked(None, *LARGE, *LONG, "self_play.pool=50", more)).code == "S404"


def test_a_run_that_ends_before_its_pool_is_full_may_start():
    short = ["self_play.every=4096", "collector.total_frames=8192"]
    diagnostic = only(checked(None, *LARGE, *short))
    assert diagnostic.code == "S403"
    assert "the run ends after 3 snapshots" in diagnostic.message


@pytest.mark.parametrize("model", ["mlp", "gru", "lstm", "attention", "gnn"])
def test_a_models_estimate_is_a_close_lower_bound(model):
    for network in plan_of(clock(), f"model.type={model}").learning["team"].networks.values():
        real = sum(weight.numel() for weight in build(network.recipe).parameters())
        assert 0.6 * real < network.weights <= real


@pytest.mark.trains
def test_the_run_measures_a_users_own_module(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2**16)
    words = ["model={type:module,target:user_modules.Flat}", "self_play.pool=1000", *LONG]
    assert not checked(clock(), *words).diagnostics
    with pytest.raises(Fault) as stop:
        shapewright.run(written(clock()), *words, "logger=none")
    assert only(stop.value).key == "self_play.pool"
    assert "a pool of 1000 snapshots needs up to" in only(stop.value).message
