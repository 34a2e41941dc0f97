"""W&B's variables hold wherever the config has not set the key."""

import os
from pathlib import Path

import pytest
import wandb

import shapewright
from experiments import clock, wandb_ids, written
from shapewright.config import Loader
from shapewright.preflight.checking import compose_and_check
from shapewright.tracking.settings import with_variables

VARIABLES = {
    "WANDB_MODE": "online",
    "WANDB_PROJECT": "theirs",
    "WANDB_ENTITY": "team",
    "WANDB_NAME": "first",
    "WANDB_RUN_GROUP": "trial",
    "WANDB_TAGS": "a,b",
}


@pytest.fixture
def export(server, monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


def settings_of(*overrides, warn=pytest.fail):
    return with_variables(compose_and_check(Loader(), overrides).logger, {}, warn)


def experiment():
    """One that leaves the `logger` section as it is shipped."""
    return written(clock(sections={"logger": {}}))


@pytest.mark.parametrize(
    ("variables", "overrides", "mode"),
    [
        ({}, [], "offline"),
        ({"WANDB_MODE": ""}, [], "offline"),
        ({"WANDB_MODE": "online"}, [], "online"),
        ({"WANDB_MODE": "online"}, ["logger=wandb"], "online"),
        ({"WANDB_MODE": "online"}, ["logger.mode=offline"], "offline"),
        ({"WANDB_MODE": "online"}, ["logger=none"], "disabled"),
        ({"WANDB_MODE": "disabled"}, [], "disabled"),
        ({"WANDB_MODE": "disabled"}, ["logger.mode=online"], "online"),
        ({"WANDB_MODE": "dryrun"}, [], "offline"),
        ({"WANDB_SWEEP_ID": "s"}, [], "online"),
        ({"WANDB_SWEEP_ID": "s", "WANDB_MODE": "offline"}, [], "offline"),
        ({"WANDB_SWEEP_ID": "s"}, ["logger.mode=offline"], "offline"),
    ],
)
def test_the_mode_is_the_configs_or_else_the_variables(export, variables, overrides, mode):
    export(**variables)
    assert settings_of(*overrides).mode == mode


def test_a_key_that_is_set_to_its_default_still_holds(export):
    export(**VARIABLES)
    settings = settings_of("logger.project=shapewright", "logger.tags=[]", "logger.name=null")
    assert (settings.project, settings.tags, settings.name) == ("shapewright", (), "first")


def test_a_sweeps_project_holds_over_the_configs(export):
    export(WANDB_SWEEP_ID="s", **VARIABLES)
    settings = settings_of("logger={project:mine,entity:me,name:second}")
    assert (settings.project, settings.entity, settings.name) == ("theirs", "team", "second")


def test_a_variable_that_cannot_be_right_is_named_and_the_others_hold(export):
    export(WANDB_MODE="onlin", WANDB_TAGS="a, b,", WANDB_PROJECT="theirs")
    warnings = []
    settings = settings_of(warn=warnings.append)
    assert (settings.mode, settings.tags, settings.project) == ("offline", ("a", "b"), "theirs")
    assert [each.message for each in warnings] == ["`WANDB_MODE=onlin` is ignored"]


@pytest.mark.trains
@pytest.mark.filterwarnings("error:.*S508")
def test_with_nothing_set_or_only_empty_variables_no_request_is_made(server, export):
    export(**dict.fromkeys([*VARIABLES, "WANDB_RUN_ID", "WANDB_DIR", "WANDB_SWEEP_ID"], ""))
    result = shapewright.run(experiment(), "hydra.run.dir=out")
    assert Path(result.wandb).match("out/wandb/offline-run-*")
    assert server.requests == 0


@pytest.mark.trains
@pytest.mark.filterwarnings("error:.*S508")
def test_the_variables_reach_the_server_and_a_resumed_run_stays_where_it_began(
    server, export, monkeypatch
):
    export(**VARIABLES, WANDB_RUN_ID="given", WANDB_NOTES="a note", WANDB_DIR="elsewhere")
    before = dict(os.environ)
    shapewright.run(experiment(), "hydra.run.dir=out")
    assert {n: v for n, v in os.environ.items() if n.startswith("WANDB_")}.items() <= before.items()
    assert before.items() <= os.environ.items()
    assert (wandb_ids("elsewhere"), wandb_ids("out")) == ({"given"}, set())
    expected = {
        "project": "theirs",
        "entity": "team",
        "displayName": "first",
        "groupName": "trial",
        "tags": ["a", "b"],
        "notes": "a note",
    }
    assert expected.items() <= server.runs["given"].fields.items()

    for name in VARIABLES:
        monkeypatch.delenv(name)
    export(WANDB_MODE="online", WANDB_RUN_ID="another")
    shapewright.resume("out", "collector.total_frames=20")
    assert list(server.runs) == ["given"]
    assert expected.items() <= server.runs["given"].fields.items()
    assert [row["frames"] for row in server.runs["given"].history] == [10, 20]


@pytest.mark.trains
def test_the_jobs_of_a_hydra_sweep_do_not_share_the_given_id(export, cli):
    export(WANDB_RUN_ID="given")
    assert cli("-m", experiment(), "seed=0,1", "hydra.sweep.dir=out")[0] == 0
    assert len(wandb_ids("out") - {"given"}) == 2


@pytest.mark.trains
@pytest.mark.filterwarnings("error:.*S508")
def test_a_run_that_the_program_has_started_under_that_id_is_used_and_left_open(server, export):
    export(WANDB_MODE="online", WANDB_RUN_ID="given")
    try:
        with wandb.init(project="theirs", settings=wandb.Settings(console="off")) as own:
            own.log({"before": 1})
            shapewright.run(experiment())
            own.log({"after": 1})
    finally:
        wandb.teardown()
    history = server.runs["given"].history
    assert history[1]["frames"] == 10
    assert "after" in history[-1]
    assert server.runs["given"].config["seed"] == 0
