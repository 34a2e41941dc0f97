"""What `check` makes of a study's file."""

import pytest

import shapewright
from experiments import checked, clock, only, plan_of, written
from shapewright import Fault
from shapewright.studies.folders import folder_name

BASE = {
    "tasks": {"Spread": {"env": "simple_spread"}},
    "methods": {"A": {}, "B": {"algorithm": "mappo"}},
}
SPACE = {"algorithm.lr": "tag(log, interval(1e-4, 1e-2))"}
LAYERS = """
algorithm: {gamma: 0.5, lr: 0.5}
collector: {total_frames: 20480}
study:
  tasks:
    Spread v1.2: {env: simple_spread, env.args.max_cycles: 7, algorithm.lr: 0.25}
    Own: {defaults: [own]}
  methods:
    w/o critic: {algorithm.lr: 0.125, algorithm: mappo}
    Plain:
"""


def test_a_method_overrides_its_task_and_that_the_shared_keys():
    written(clock(), "own.yaml")
    report = checked(LAYERS)
    assert (report.configs, report.diagnostics) == (4, ())

    def config(task, method):
        return plan_of(LAYERS, f"study.task='{task}'", f"study.method='{method}'").config

    first, second = config("Spread v1.2", "w/o critic"), config("Spread v1.2", "Plain")
    assert (first["algorithm"]["lr"], first["algorithm"]["critic"]) == (0.125, "centralised")
    assert (second["algorithm"]["lr"], second["algorithm"]["gamma"]) == (0.25, 0.5)
    assert first["env"]["args"] == {"N": 3, "max_cycles": 7}
    assert config("Own", "Plain")["env"]["target"] == "toy_envs.Clock"


@pytest.mark.parametrize(
    ("changes", "code", "text"),
    [
        ({"seeds": [1, 1]}, "S118", "listed twice"),
        ({"seeds": []}, "S109", "should not be empty"),
        ({"sedes": [1]}, "S108", "did you mean `seeds`"),
        ({"tune": {"seeds": [0], "space": SPACE}}, "S118", "both use the seed 0"),
        ({"tune": {"trials": 3}}, "S118", "has no `space`"),
        ({"tune": {"space": {"seed": [1, 2]}}}, "S118", "cannot be tuned"),
        ({"tune": {"space": {"algorithm.lr": 0.1}}}, "S118", "no values to choose from"),
        ({"tune": {"space": {"algorithm.lr": "tag(log, interval(0, 1))"}}}, "S118", "above 0"),
        ({"tune": {"space": {"algorithm.lrr": [0.1]}}}, "S108", "did you mean `lr`"),
        ({"tune": {"space": {"algorithm.gamma": "interval(0.5, 2)"}}}, "S109", "at most 1"),
        ({"methods": {"A": {"seed": 3}}}, "S118", "get their seeds from"),
        ({"methods": {"A": {"algorithm": "qmx"}}}, "S104", "qmix"),
        ({"methods": {"A": {"algorithm": "maddpg"}}}, "S301", "ddpg"),
        ({"tasks": {"T": {"range": [1, 0]}}}, "S109", "the lower first"),
        ({"seeds": list(range(5001))}, "S103", "10,002 runs"),
        (
            {"tune": {"space": SPACE}, "methods": {"A": {}, "B": {"tune": {"trials": 50}}}},
            "S118",
            "different tuning budgets",
        ),
    ],
)
def test_a_mistake_is_named(changes, code, text):
    report = checked({"study": BASE | changes})
    assert not report.ok
    assert (report.diagnostics[0].code, text in str(Fault(*report.diagnostics))) == (code, True)
    assert report.diagnostics[0].file


@pytest.mark.parametrize(("baseline", "codes"), [({}, ["S118"]), ({"tune": None}, [])])
def test_tuning_only_ones_own_method_must_be_meant(baseline, codes):
    report = checked(
        {"study": BASE | {"methods": {"A": baseline, "B": {"tune": {"space": SPACE}}}}}
    )
    assert (report.ok, [warning.code for warning in report.diagnostics]) == (True, codes)


@pytest.mark.parametrize(("overrides", "count"), [([], 1), (["collector.total_frames=1e5"], 0)])
def test_presets_that_give_the_methods_different_frames_bring_a_warning(overrides, count):
    report = checked(
        {"study": BASE | {"methods": {"A": {}, "B": {"algorithm": "qmix"}}}}, *overrides
    )
    assert ["different numbers of frames" in d.message for d in report.diagnostics] == [
        True
    ] * count


def test_a_value_that_reads_the_seed_is_checked_with_every_seed():
    config = {"study": BASE | {"seeds": [1, 0]}, "algorithm": {"epochs": "${seed}"}}
    assert "`algorithm.epochs` is 0" in only(checked(config)).message


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_a_study_is_not_run_as_one_experiment(cli, flags):
    status, printed = cli(written({"study": BASE}), *flags)
    assert (status, "use `shapewright study FILE`" in printed) == (1, True)


@pytest.mark.parametrize("swept", ["seed=0,1", "eval.seed=range(4)", "env.args.length=4,5"])
def test_a_search_over_the_seed_is_refused(swept):
    config = clock() | {"seed": "${env.args.length}"}
    config["env"]["args"]["length"] = 4
    assert checked(config, "hydra/sweeper=optuna", swept).diagnostics[0].code == "S119"


def test_methods_that_are_scored_in_different_envs_get_a_warning():
    methods = {"A": {}, "B": {"env.args.agents": 2, "env.args.length": 9}}
    warning = checked(clock() | {"study": {"tasks": {"T": {}}, "methods": methods}}).diagnostics[-1]
    assert ("different envs" in warning.message, warning.severity) == (True, "warning")
    assert warning.notes[0] == "env.args.length: not set -> 9"


@pytest.mark.parametrize(
    ("section", "text"),
    [
        ({"method": {"A": {}}}, "did you mean `methods`"),
        ({"methods": {"A": {}}, "tune": {"space": {"env.args.length": [1, 2]}}}, "easiest task"),
    ],
)
def test_a_misspelt_section_or_a_tuned_env_is_reported(section, text):
    report = checked(clock() | {"study": {"tasks": {"T": {}}, **section}})
    assert text in str(shapewright.Fault(*report.diagnostics))


def test_a_task_cannot_take_the_name_of_a_reports_file():
    assert (folder_name("report.html"), folder_name("lr0.1")) == ("report%2Ehtml", "lr0.1")


@pytest.mark.parametrize(
    "text", ["eval.tasks.a={env.args.length:7}", "eval={tasks.a.env:{args.length:7}}"]
)
def test_a_dotted_key_inside_an_overrides_braces_is_nested_as_in_a_file(text):
    plan = checked(clock(), "eval.episodes=1", text).plan
    assert plan.evaluation.tasks["a"].env.source.args["length"] == 7


def test_a_file_that_includes_a_study_is_told_so_at_the_study():
    written({"study": BASE}, "paper.yaml")
    (problem,) = checked({"defaults": ["paper"], "seed": 1}).diagnostics
    assert (problem.code, problem.file) == ("S118", "paper.yaml")
    assert "cannot be included" in problem.message


def test_only_a_pair_of_a_study_has_a_config_to_print(cli):
    status, printed = cli("published/rware", "--cfg", "job")
    assert (status, "a study, and not one run" in printed) == (1, True)
    status, printed = cli(
        "published/rware", "study.task=tiny-4ag", "study.method=MAPPO", "--cfg=job"
    )
    assert (status, "request_queue_size: 4" in printed) == (0, True)
