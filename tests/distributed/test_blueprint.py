"""A follower imports only the code that its own command names, or that its parent vouches for."""

import io
from pathlib import Path

import pytest

from experiments import clock, only, plan_of, written
from shapewright import Fault
from shapewright.config import Loader
from shapewright.runs.distributed.blueprint import (
    Blueprint,
    digest_of,
    for_own_command,
    from_parent,
)


def sent(*overrides):
    return Blueprint(plan=plan_of(clock(), *overrides), source_runs={}, folder="run").model_dump()


def accepted(dump):
    return for_own_command(dump, Loader(Path(written(clock()))).compose([]))


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("env.target=other.Env", "env.source.target"),
        ("+env.args.module=other", "env.source.args.module"),
        ("algorithm.learner=other.Learner", "learning.team.learner"),
        ("model={type:module,target:other.Net}", "learning.team.networks.actor"),
        ("policies={agent_0:{type:scripted,target:other.act}}", "policies.0"),
    ],
)
def test_a_plan_that_names_other_code_is_refused(override, key):
    with pytest.raises(Fault) as stop:
        accepted(sent(override))
    assert "own command does not give" in only(stop.value).message
    assert key in only(stop.value).notes[0]


def test_a_recipe_with_another_class_is_refused():
    dump = sent()
    dump["plan"]["collector"]["_target_"] = "other.Collector"
    with pytest.raises(Fault, match=r"`collector\._target_` differs"):
        accepted(dump)


def test_folders_come_from_the_followers_own_command():
    dump = sent()
    dump["plan"]["folders"] = dump["plan"]["env"]["source"]["folders"] = ("/elsewhere",)
    dump["source_runs"]["init: other"] = dump["plan"]
    blueprint = accepted(dump)
    assert blueprint.plan.folders == blueprint.plan.env.source.folders == (str(Path.cwd()),)
    assert blueprint.source_runs == {}


def test_numbers_and_the_device_are_the_leaders():
    plan = accepted(sent("device=cuda:1", "seed=7")).plan
    assert (plan.device, plan.seed) == ("cuda:1", 7)


def test_a_local_follower_takes_only_what_its_parent_has_vouched_for(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(digest_of(sent()) * 2)))
    assert from_parent(sent()).plan == plan_of(clock())
    with pytest.raises(Fault, match="not the one that process 0 has sent"):
        from_parent(sent("env.target=other.Env"))
