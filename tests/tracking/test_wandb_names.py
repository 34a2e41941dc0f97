"""Names that W&B would refuse are refused before the run."""

import string
from dataclasses import replace
from pathlib import Path

import pytest
import wandb

from experiments import checked, only
from shapewright.config import Loader
from shapewright.runs.planning import check_config
from shapewright.tracking.settings import LoggerSection, new_run_id, wandb_objection, with_variables


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("logger.project=team/kaz", "may not contain `/`"),
        ("logger.project='100%'", "may not contain `%`"),
        (f"logger.project={'p' * 129}", "at most 128"),
        (f"logger.group={'g' * 129}", "at most 128"),
        (f"logger.tags=[{'t' * 65}]", "at most 64"),
    ],
)
def test_check_refuses_what_wandb_would(override, said):
    diagnostic = only(checked(None, override))
    assert (diagnostic.code, diagnostic.severity) == ("S109", "error")
    assert said in diagnostic.message


@pytest.mark.parametrize(("option", "setting"), [("project", "project"), ("id", "run_id")])
def test_the_rules_are_those_of_the_installed_client(option, setting):
    for text in ["a" * 128, "a" * 129, " a", *(f"a{mark}b" for mark in string.punctuation)]:
        try:
            wandb.Settings(**{setting: text})
        except wandb.errors.UsageError:
            assert wandb_objection(option, text), text
        else:
            assert not wandb_objection(option, text), text


def test_a_stored_run_with_such_a_name_still_opens():
    config = Loader().compose(["logger.project=team/kaz"])
    assert check_config(config).plan is None
    assert check_config(replace(config, run_folder=Path("run"))).plan is not None


def test_a_variable_that_wandb_would_refuse_does_not_cost_the_log(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "team/kaz")
    monkeypatch.setenv("WANDB_RUN_ID", "a/b")
    warnings = []
    assert with_variables(LoggerSection(), {}, warnings.append).project == "shapewright"
    assert len(new_run_id(is_one_of_many=False)) == 12
    assert [warning.message for warning in warnings] == [
        "`WANDB_PROJECT=team/kaz` is ignored",
        "`WANDB_RUN_ID=a/b` is ignored",
    ]
