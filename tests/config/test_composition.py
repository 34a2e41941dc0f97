import json
import shutil
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import shapewright
from experiments import ROOT, clock, plan_of, written
from shapewright.config import Loader
from shapewright.config.source import tuned_presets
from shapewright.config.sweeps import points


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["agents.archers=1", "algorithm=mappo", "model=mlp"],
        ["experiment=one_archer", "env.args.max_arrows=3", "+env.args.max_cycles=9"],
        ["buffer=agent_rows", "logger=none", "~specs.state", "transforms.0.dtype=float64"],
    ],
)
def test_it_agrees_with_hydras_own_composition(overrides):
    conf = shutil.copytree(ROOT / "conf", Path("conf").absolute())
    for name, preset in tuned_presets(conf / "tuned/kaz.yaml").items():  # Hydra needs a file each
        written(f"# @package _global_\n{json.dumps(preset.values)}", f"conf/tuned/{name}.yaml")
    with initialize_config_dir(str(conf), version_base="1.3"):
        expected = OmegaConf.to_container(compose("config", overrides), resolve=True)
    assert Loader().compose(overrides).resolved.values == expected


@pytest.mark.parametrize(
    "text",
    [
        "${seed}",
        "${agents}",
        "a${seed}${device}$",
        "${specs.knights}",
        "${specs.knights.action.n}",
        "x${agents}",
        "${transforms.0.type}",
        "${.max_arrows}",
        "\\${seed}",
        "${${logger.name}}",
    ],
)
def test_an_interpolation_gives_what_omegaconf_does(text):
    file = written({"env": {"args": {"value": text}}, "logger": {"name": "seed"}})
    config = Loader(file).compose([])
    assert config.resolved.values == OmegaConf.to_container(
        OmegaConf.create(config.written.tree), resolve=True
    )


def test_a_reused_loader_keeps_nothing_of_the_point_before():
    loader = Loader()
    loader.compose(["specs.knights.action.n=9", "~specs.state", "transforms.0.dtype=float16"])
    assert loader.compose([]).resolved.values == Loader().compose([]).resolved.values


def test_a_file_that_names_an_env_starts_from_nothing():
    config = plan_of(clock()).config
    assert (config["agents"], config["dims"], config["transforms"]) == ({"team": 2}, {}, ())
    assert "lr" not in config["algorithm"]


def test_setting_a_kind_replaces_the_spec():
    plan = plan_of("specs: {archers: {action: {kind: continuous, shape: [2]}}}")
    assert plan.config["specs"]["archers"]["action"] == {"kind": "continuous", "shape": (2,)}


def test_changing_an_alias_leaves_the_original_alone():
    specs = plan_of(None, "agents.knights=1", "specs.knights.action.n=9").specs("env")
    assert (specs["archers.action"].classes, specs["knights.action"].classes) == ((6,), (9,))


def test_tuning_comes_after_the_groups_and_before_the_file_and_the_overrides():
    def lr(*arguments):
        return plan_of(*arguments).config["algorithm"]["lr"]

    file = "algorithm: {lr: 0.5}"
    assert [lr(), lr(file), lr(file, "algorithm.lr=0.25")] == [1.8e-3, 0.5, 0.25]


def test_an_override_of_a_group_beats_the_files_choice():
    file = "defaults:\n  - override /algorithm: mappo\n"
    assert plan_of(file).config["algorithm"]["critic"] == "centralised"
    assert plan_of(file, "algorithm=ippo").config["algorithm"]["critic"] == "independent"


def test_a_file_may_choose_presets_as_the_command_line_does():
    assert plan_of("env: kaz\nalgorithm: mappo") == plan_of(None, "algorithm=mappo").model_copy(
        update={name: getattr(plan_of("seed: 0"), name) for name in ("env", "folders")}
    )


def test_a_sweeps_points_come_in_hydras_order():
    assert points(Loader(), ["model=glob(m*)", "seed=range(1,3)", "agents.archers=4,5"]) == [
        ["model=mlp", f"seed={seed}", f"agents.archers={archers}"]
        for seed in (1, 2)
        for archers in (4, 5)
    ]


def test_a_sweep_that_a_file_lists_is_checked():
    file = written("hydra: {sweeper: {params: {collector.num_envs: 'choice(8,7)'}}}")
    report = shapewright.check(file)
    assert (report.configs, report.ok) == (2, False)
