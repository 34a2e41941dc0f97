"""W&B sweeps: the words that `wandb agent` passes, and the real agent against a mock server."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml

from experiments import ROOT, clock, in_a_new_process, plan_of, written
from shapewright.cli.agent import as_override
from shapewright.config import Loader
from shapewright.tracking import JsonlSink

AGENT = "import wandb.cli.cli, wandb.wandb_agent as a; a.Agent.POLL_INTERVAL = 0.05; "
AGENT += "wandb.cli.cli.cli()"
"""`wandb agent`, which looks at its runs more often than every five seconds."""


@pytest.fixture
def under_agent(server, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "point")


@pytest.mark.parametrize(
    "value",
    [
        *(True, False, None, 3, -0.5, 1e-05, 2.5e20, float("inf")),
        *([], [64, 64], [[1, 2], [None, True]], ["relu", "1", "None", "a, b", "it's", "c:\\"]),
        *({"lr": 1e-05, "sizes": [8, 8]}, [{"type": "cast", "dtype": "float32"}], {}),
        *("relu", "two words", "a,b", "a=b", "data/é.json", "range(1,3)", "[open", "f(x)", "it's"),
    ],
    ids=str,
)
def test_a_value_arrives_as_the_sweep_chose_it(value):
    override = as_override(f"--env.args.x={value}")
    assert Loader().compose([override]).value("env.args.x") == value


def test_swept_values_mix_with_a_file_flags_and_overrides_and_hold_over_them(cli):
    words = ["--seed=7", "--model.hidden=[64, 64]", "--model=mlp", "--algorithm={'lr': 1e-05}"]
    status, printed = cli("run", *words, written(clock()), "--cfg=job", "seed=1", "--resolve")
    config = yaml.safe_load(printed)
    assert (status, config["seed"], config["algorithm"]["lr"]) == (0, 7, 1e-05)
    assert config["model"] == {"type": "mlp", "hidden": [64, 64]}


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("--confg-dir=conf", "--config-dir"),
        ("--confg-dir=my conf/a.b", "--config-dir"),
        ("--multirn", "--multirun"),
        ("--cgf=job", "--cfg"),
        ("--sede=1", "--seed"),
    ],
)
def test_a_mistyped_flag_is_wrong_usage_also_under_an_agent(under_agent, cli, word, hint):
    status, printed = cli(word)
    assert status == 2
    assert f"unrecognized arguments: {word}; did you mean `{hint}`?" in printed


@pytest.mark.parametrize("word", ["--agents.archers=0", "agents.archers=0", "--seed=010"])
def test_a_bad_point_is_skipped_and_leaves_nothing(under_agent, server, cli, word):
    status, printed = cli(word)
    assert status == 0
    assert "error[" in printed
    assert "skipped" in printed
    assert (list(Path().iterdir()), server.requests) == ([], 0)


def test_a_bad_point_imports_neither_torch_nor_wandb(under_agent):
    done = in_a_new_process("-X", "importtime", "-m", "shapewright", "--agents.archers=0")
    assert done.returncode == 0
    assert not re.search(r"\| +(torch|wandb)$", done.stderr, re.M)


def test_a_fault_that_every_point_has_is_a_failure(under_agent, cli):
    assert cli(written("agents: {archer: 1}"), "--seed=1")[0] == 1
    assert cli("agents.archer=1", "--seed=1")[0] == 1


def test_a_bad_value_is_a_failure_without_an_agent(cli):
    assert cli("--agents.archers=0")[0] == 1


@pytest.mark.trains
def test_a_run_that_the_agent_stops_is_no_failure_and_one_that_it_cannot_see_is_warned_of(
    under_agent, cli, monkeypatch
):
    monkeypatch.setattr(JsonlSink, "metrics", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    status, printed = cli(written(clock()), "--collector.total_frames=30")
    assert status == 0
    assert "the run is saved" in printed
    assert "its sweep will not see this run" in printed


def test_the_documented_sweep_has_only_points_that_pass_the_check():
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/wandb.md").read_text(), re.S)
    for key, choices in yaml.safe_load(text)["parameters"].items():
        for value in choices.get("values") or [choices["min"], choices["max"]]:
            plan_of(None, "env=kaz", "model=mlp", as_override(f"--{key}={value}"))


@pytest.mark.trains
def test_the_real_agent_outlasts_bad_points_and_gets_the_good_one(server):
    file = written(clock(sections={"logger": {"project": "other"}}))
    server.sweep = {"command": [sys.executable, "-m", "shapewright", str(file), "${args}"]}
    good = {"model": "mlp", "model.hidden": [8, 8], "algorithm.lr": 1e-05, "eval.score": None}
    good["algorithm.anneal_lr"] = True
    server.points = {f"bad{n}": {"algorithm.lr": -n} for n in (1, 2, 3)} | {"good": good}
    done = in_a_new_process("-c", AGENT, "agent", "--count=4", "team/theirs/sweep")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("this point of the sweep is skipped") == 3, done.stderr
    assert list(server.runs) == ["good"], done.stderr
    run = server.runs["good"]
    assert {"entity": "team", "project": "theirs", "sweep": "sweep"}.items() <= run.fields.items()
    assert good.items() <= run.config.items()
    assert run.config["algorithm"]["lr"] == 1e-05
    assert ([row["frames"] for row in run.history], run.exit_code) == ([10], 0)
