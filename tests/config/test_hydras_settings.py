"""Hydra's own settings mean what they do in any Hydra app."""

from pathlib import Path

import pytest

import shapewright
from experiments import checked, clock, only, plan_of, written
from shapewright.config import Loader
from shapewright.config.sweeps import sweep_settings
from shapewright.preflight.direction import search_overrides

EXTRA = "hydra.searchpath=[file://extra]"
OPTUNA = "hydra/sweeper=optuna"


@pytest.fixture
def extra():
    written("type: ppo\nlr: 0.125", "extra/algorithm/slow.yaml")
    written("# @package _global_\nseed: 7", "extra/luck/good.yaml")


@pytest.mark.parametrize(
    ("file", "overrides"),
    [
        (None, [EXTRA]),
        ("hydra: {searchpath: ['file://${oc.env:NO_SUCH_NAME,extra}']}", []),
        ("hydra.searchpath: [elsewhere]", [EXTRA]),
    ],
)
def test_the_search_path_adds_a_folder_and_takes_nothing_away(extra, file, overrides):
    chosen = ["algorithm=slow", "+luck=good"]
    config = plan_of(file, *chosen, *overrides).config
    assert (config["seed"], config["algorithm"]["lr"]) == (7, 0.125)
    assert config == shapewright.check(*chosen, config_dir="extra").plan.config


def test_a_glob_finds_the_presets_on_the_search_path_while_it_is_given(extra):
    loader = Loader()
    overrides = [EXTRA, "algorithm=glob(slo*)"]
    assert sweep_settings(loader, overrides).points(loader) == [[EXTRA, "algorithm=slow"]]
    assert "slow" not in loader.presets("algorithm")


def test_a_search_path_that_is_no_list_is_refused_at_its_line():
    diagnostic = only(checked("seed: 1\nhydra: {searchpath: extra}"))
    assert (diagnostic.code, diagnostic.line) == ("S104", 2)


def test_a_file_is_not_dropped_by_a_primary_config_without_a_place_for_it():
    written("defaults: [env: kaz]", "conf/config.yaml")
    assert "_file_" in only(shapewright.check(written("seed: 1"), config_dir="conf")).help


PARAMS = "params:\n      collector.num_envs: 8,7\n      seed: range(2)"


@pytest.mark.parametrize(
    ("name", "text", "override"),
    [
        ("experiment/grid", f"hydra:\n  sweeper:\n    {PARAMS}", "experiment=grid"),
        ("hydra/sweeper/grid", f"defaults: [basic]\n{PARAMS}", "hydra/sweeper=grid"),
        ("tuned/kaz_ippo", f"hydra:\n  sweeper:\n    {PARAMS}", "seed=0,1"),
        ("unused", "", "++hydra.sweeper={params:{collector.num_envs:'8,7',seed:'0,1'}}"),
    ],
)
def test_the_sweepers_params_are_checked_wherever_they_are_set(cli, name, text, override):
    written(text, f"conf/{name}.yaml")
    for command in ("check", "-m"):
        status, printed = cli(command, "--config-dir", "conf", override)
        assert (status, printed.count("error[")) == (1, 1)
        assert "in 2 of 4 configs, first in `collector.num_envs=7 seed=0`" in printed
    assert not Path("multirun").exists()
    assert shapewright.check(override, "collector.num_envs=8", config_dir="conf").ok


@pytest.mark.parametrize(
    "text", ["hydra.sweeper.params={seed:1}", "+hydra.sweeper.params.seed='1,2'"]
)
def test_an_override_adds_to_the_params_only_where_hydra_can(text):
    assert "while it is null" in only(checked(None, text)).message
    assert checked("hydra: {sweeper: {params: {seed: 0}}}", f"++{text.lstrip('+')}").ok


def test_a_search_is_checked_at_every_choice_and_at_both_ends():
    search = [OPTUNA, "model=auto,mlp", "algorithm.epochs=range(1,999)", "agents.archers=1,2,3"]
    report = checked(None, *search, "algorithm.gamma=interval(0.5,0.9)")
    assert (report.configs, report.diagnostics) == (3, ())
    assert only(checked(None, *search, "algorithm.gamma=interval(0.5,2)")).code == "S109"


def test_a_search_that_no_trial_could_pass_is_not_launched(cli):
    status, printed = cli("-m", OPTUNA, "algorithm.gama=interval(0.5,0.9)")
    assert (status, list(Path().iterdir())) == (1, [])
    assert "did you mean `gamma`?" in printed


@pytest.mark.parametrize(
    ("overrides", "direction"),
    [
        ([], "maximize"),
        (["eval.score=eval/archers/return"], "maximize"),
        (["eval.score=held_out/archers/accuracy"], "maximize"),
        (["eval.score=archers/loss_critic"], "minimize"),
        (["eval.score=held_out/archers/action_error"], "minimize"),
        (["hydra.sweeper.direction=minimize"], None),
        (["hydra.sweeper={direction:maximize}", "eval.score=frames"], None),
        (["hydra/sweeper=lowest"], None),
        (["experiment=lowest"], None),
    ],
)
def test_a_searchs_direction_follows_the_score_unless_it_is_set(overrides, direction):
    written("defaults: [optuna]\ndirection: minimize", "conf/hydra/sweeper/lowest.yaml")
    written("hydra: {sweeper: {direction: minimize}}", "conf/experiment/lowest.yaml")
    loader = Loader(None, Path("conf"))
    found = search_overrides(loader, sweep_settings(loader, [OPTUNA, *overrides]))
    assert found == ([f"hydra.sweeper.direction={direction}"] if direction else [])


@pytest.mark.parametrize("score", ["archers/entropy", "archers/return,archers/loss_critic"])
@pytest.mark.parametrize("command", ["check", "-m"])
def test_no_direction_is_guessed(cli, command, score):
    status, printed = cli(command, OPTUNA, "algorithm.epochs=range(1,4)", f"eval.score={score}")
    assert (status, printed.count("error["), list(Path().iterdir())) == (1, 1, [])
    assert "add `hydra.sweeper.direction=maximize`" in printed


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("runtime.cwd", "{cwd}"),
        ("runtime.output_dir", "{cwd}/out"),
        ("runtime.choices.algorithm", "mappo"),
        ("job.name", "shapewright"),
        ("job.num", "0"),
    ],
)
def test_hydras_values_resolve_before_there_is_a_job(key, value):
    overrides = ["algorithm=mappo", "hydra.run.dir=out", f"logger.name=a${{hydra:{key}}}"]
    assert Loader().compose(overrides).value("logger.name") == "a" + value.format(cwd=Path.cwd())


@pytest.mark.trains
def test_a_run_finds_its_dataset_and_its_presets_from_where_it_was_started(cli, extra):
    file = written(clock())
    assert cli("record", "--random", file, "--episodes", 2, "--out", "data/steps.json")[0] == 0
    words = [file, EXTRA, "+luck=good", "algorithm=bc", "dataset={updates:1,log_every:1}"]
    words += ["dataset.path=${hydra:runtime.cwd}/${oc.env:NO_SUCH_NAME,data}"]
    words += ["hydra.run.dir=${hydra:runtime.cwd}/out", "hydra.job.chdir=true"]
    assert shapewright.check(*words).ok
    assert shapewright.run(*words).plan.seed == 7
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("extra")
        assert shapewright.resume("../out", "dataset.updates=2").plan.iterations == 2


@pytest.mark.parametrize(
    ("flag", "goal", "is_refused"),
    [
        ("optim.maximize=false", "null", True),
        ("optim.maximize=true", "null", False),
        ("ax_config.experiment.minimize=true", "null", True),
        ("ax_config.experiment.minimize=true", "min", False),
    ],
)
def test_a_sweeper_with_a_flag_of_its_own_must_search_the_right_way(flag, goal, is_refused):
    written({"_target_": "other.Sweeper"}, "conf/hydra/sweeper/other.yaml")
    words = ["hydra/sweeper=other", f"+hydra.sweeper.{flag}", f"eval.goal={goal}"]
    report = shapewright.check("env=cartpole", *words, config_dir="conf")
    assert [each.code for each in report.diagnostics] == ["S117"] * is_refused
