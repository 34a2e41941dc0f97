"""An env's tuning is one file, and a file for one env and one algorithm works beside it."""

import pytest

import shapewright
from experiments import only, plan_of, written


def lr(*overrides):
    report = shapewright.check(overrides, config_dir="conf")
    assert report.ok, shapewright.Fault(*report.diagnostics)
    return report.plan.config["algorithm"].get("lr")


def test_each_algorithm_gets_its_own_section():
    written("{}", "conf/tuned/unused.yaml")
    found = [lr("env=navigation", f"algorithm={name}") for name in ("mappo", "masac")]
    assert found == [3e-3, 2e-3]
    assert lr("env=kaz", "algorithm=iql") != lr("env=kaz", "algorithm=ippo") == 1.8e-3


def test_a_users_file_for_one_pair_replaces_that_section_and_those_that_name_it():
    written("algorithm: {lr: 0.5}", "conf/tuned/navigation_ippo.yaml")
    assert lr("env=navigation") == lr("env=navigation_discrete", "algorithm=mappo") == 0.5
    assert lr("env=navigation", "algorithm=iddpg") == 2e-3


def test_a_users_file_may_build_on_a_shipped_section():
    written("defaults: [balance_ippo]", "conf/tuned/kaz_mappo.yaml")
    assert lr("env=kaz", "algorithm=mappo") == lr("env=kaz", "tuned=balance_ippo") == 1e-3


@pytest.mark.parametrize("env", ["kaz", "kaz_pixels", "simple_speaker_listener"])
def test_a_users_mappo_file_may_build_on_ippos_section_and_leaves_it_alone(env):
    shipped = shapewright.check(f"env={env}").plan.config["algorithm"]["lr"]
    text = f"defaults: [{env}_ippo, _self_]\nalgorithm: {{lr: 0.5}}"
    written(text, f"conf/tuned/{env}_mappo.yaml")
    assert (lr(f"env={env}", "algorithm=mappo"), lr(f"env={env}")) == (0.5, shipped)


def test_a_users_tuning_file_replaces_only_its_own_sections():
    written("algorithms: {mappo: {algorithm: {lr: 0.5}}}", "conf/tuned/kaz.yaml")
    assert (lr("algorithm=mappo"), lr("algorithm=ippo")) == (0.5, 1.8e-3)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("algorithms:\n  ippo: {}\n  mappo:\n    algorithm: {gama: 1}", 4, "gama"),
        ("algorithms:\n  ippo: {}\n  mappo: kaz_ipo", 3, "no preset `kaz_ipo`"),
        ("algorithms:\n  ippo: kaz_ippo", 2, "includes itself through `defaults`"),
        ("algorithms:\n  ippo: [1]", 2, "neither a mapping of settings nor the name"),
        ("algorithms: {ippo: {}}\nseed: 1", 2, "holds only `algorithms`"),
        ("algorithms: [ippo]", 1, "holds only `algorithms`"),
    ],
)
def test_checking_a_tuning_file_finds_a_mistake_in_any_section_at_its_line(text, line, message):
    diagnostic = only(shapewright.check(written(text, "conf/tuned/kaz.yaml")))
    assert (diagnostic.file, diagnostic.origin.line) == ("conf/tuned/kaz.yaml", line)
    assert message in diagnostic.message


def test_a_section_for_an_unknown_algorithm_is_refused():
    report = shapewright.check(written("algorithms: {ipo: {}}", "conf/tuned/kaz.yaml"))
    assert only(report).help == "did you mean `ippo`?"


def test_a_whole_tuning_file_is_no_preset():
    assert (
        only(shapewright.check("tuned=kaz")).help == "choose `kaz_ippo`, `kaz_mappo` or `kaz_happo`"
    )


def test_files_that_include_each_other_are_refused_at_one_of_the_lines():
    written("defaults: [second]", "first.yaml")
    written("defaults: [first]", "second.yaml")
    diagnostic = only(shapewright.check("first.yaml"))
    assert "includes itself" in diagnostic.message
    assert diagnostic.origin.text in ("defaults: [first]", "defaults: [second]")


def test_a_setting_for_all_groups_overrules_a_tuned_groups_but_not_the_users():
    def gammas(*overrides):
        plan = plan_of(mine, "env=simple_speaker_listener", *overrides)
        return [plan.learning[group].recipe["gamma"] for group in ("speakers", "listeners")]

    mine = {"seed": 0}
    assert gammas() == [0.9, 0.95]
    assert gammas("algorithm.gamma=0.5") == [0.5, 0.5]
    mine = {"algorithm": {"groups": {"speakers": {"gamma": 0.1}}}}
    assert gammas("algorithm.gamma=0.5") == [0.1, 0.5]
