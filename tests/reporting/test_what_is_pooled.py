"""Which runs are seeds of one config, and which configs share a task."""

from pathlib import Path

import pytest

from experiments import clock, written
from shapewright.reporting.grouping import configs_of, unverified
from shapewright.reporting.runs import find_runs
from shapewright.reporting.tasks import with_tasks

GRAVITY = {"env": {"id": "Hill", "args": {"g": "${oc.env:G}"}}}


def configs():
    return with_tasks(configs_of(find_runs(Path("runs"))))


def pooled():
    return [[run.name for run in config.finished] for config in configs()]


def named():
    return [(config.task, config.method) for config in configs()]


def gravity(digest, key_id="ours"):
    return {"variables": {"env.args.g": digest}, "key_id": key_id}


@pytest.mark.trains
@pytest.mark.usefixtures("without_figures")
def test_runs_that_each_start_from_their_own_seeds_run_are_one_config(cli, scores):
    words = ["-m", written(clock()), "seed=0,1"]
    assert cli(*words, "hydra.sweep.dir=pre")[0] == 0
    assert cli(*words, "init.run=pre/${seed}", "hydra.sweep.dir=runs")[0] == 0
    assert scores("config", "iqm", "seeds") == [("all runs", "5", "2")]


@pytest.mark.parametrize(
    ("seed", "path"),
    [
        (0, "maps/${seed}"),
        (0, "maps/${dims.copy}"),
        (0, "maps/${oc.select:seed,0}"),
        (0, "${dims.maps.${seed}}"),
        ("${dims.trial}", "maps/${dims.trial}"),
        ("${oc.decode:${oc.env:TASK}}", "maps/${oc.env:TASK,0}"),
        ("${hydra:job.num}", "maps/${hydra:job.num}"),
        (0, "${hydra:runtime.output_dir}/maps"),
    ],
)
def test_a_value_that_is_made_from_the_seed_splits_no_config(job, seed, path):
    for n in range(2):
        folder = job(n, f"seed={n}", config={"env": {"args": {"map": f"maps/{n}"}}})
        dims = {"copy": "${seed}", "trial": n, "maps": ["maps/0", "maps/1"]}
        config = {"seed": seed, "dims": dims, "env": {"args": {"map": path}}}
        written(config, folder / ".hydra/config.yaml")
    assert pooled() == [["0", "1"]]


def test_the_rest_of_such_a_value_still_tells_tasks_apart(job):
    for level in ("easy", "hard"):
        for seed in range(2):
            env = {"id": "Maze", "args": {"map": f"{level}/{seed}"}}
            folder = job(f"{level}{seed}", f"seed={seed} dims.level={level}", config={"env": env})
            env["args"]["map"] = "${dims.level}/${seed}"
            written({"seed": seed, "dims": {"level": level}, "env": env}, folder / "config.yaml")
    assert [config.task for config in configs()] == [
        "Maze env.args.map=easy/${seed}",
        "Maze env.args.map=hard/${seed}",
    ]


@pytest.mark.parametrize(("key", "runs"), [("seed", [["1", "2"]]), ("level", [["1"], ["2"]])])
def test_a_value_that_equals_the_seed_is_one_only_if_it_is_called_so(job, key, runs):
    for n in (1, 2):
        job(n, f"seed={n} env.args.{key}={n}", config={"env": {"args": {key: n}}})
    assert pooled() == runs


@pytest.mark.parametrize(
    ("override", "config"),
    [
        ("eval.policies.b={type:random}", {"eval": {"policies": {"b": {"type": "random"}}}}),
        ("eval.policies={}", {"eval": {"policies": {}}}),
        ("eval={max_steps:5}", {"eval": {"max_steps": 5}}),
        ("policies.b.type=random", {"policies": {"b": {"type": "random"}}}),
        ("self_play={}", {"self_play": {}}),
        ("env.sides={x:[a]}", {"env": {"id": "Duel", "sides": {"x": ["a"]}}}),
        ("env.outcome=won", {"env": {"id": "Duel", "outcome": "won"}}),
        ("env.args.limit=null", {"env": {"id": "Duel", "args": {"limit": None}}}),
        (
            "transforms=[{type:step_limit,steps:5}]",
            {"transforms": [{"type": "step_limit", "steps": 5}]},
        ),
    ],
)
def test_what_changes_the_meaning_of_a_score_makes_another_task(job, override, config):
    job("plain", config={"env": {"id": "Duel"}})
    job("other", override, config={"env": {"id": "Duel"}} | config)
    (first, method), (second, same_method) = named()
    assert first != second
    assert method == same_method == "defaults"


def test_an_explicit_default_or_one_more_metric_makes_no_other_task(job):
    defaults = {"eval": {"max_steps": 9}}
    job(0, config={"env": {"id": "Duel"}}, defaults=defaults)
    config = {"env": {"id": "Duel", "metrics": {"hits": "sum"}}, "eval": {"max_steps": 9}}
    job(1, "eval.max_steps=9", config=config, defaults=defaults)
    assert [task for task, _ in named()] == ["Duel", "Duel"]


def test_a_metric_that_is_reduced_differently_makes_another_task(job):
    for how in ("last", "sum"):
        job(how, config={"env": {"id": "Duel", "metrics": {"hits": how}}})
    assert [task for task, _ in named()] == [f"Duel env.metrics.hits={h}" for h in ("last", "sum")]


def test_runs_whose_defaults_differ_are_pooled_only_if_that_has_no_effect(job):
    for seed, (clip, keep, max_steps) in enumerate([(1, 2, 9), (1, 3, 9), (2, 2, 9), (1, 2, 7)]):
        defaults = {
            "algorithm.ppo": {"clip": clip},
            "algorithm.sac": {"tau": seed},
            "checkpoint": {"keep": keep},
            "eval": {"max_steps": max_steps},
        }
        job(seed, f"seed={seed}", config={"algorithm": {"type": "ppo"}}, defaults=defaults)
    assert pooled() == [["3"], ["0", "1"], ["2"]]
    assert named() == [
        ("eval.max_steps=7", "algorithm.clip=1"),
        ("eval.max_steps=9", "algorithm.clip=1"),
        ("eval.max_steps=9", "algorithm.clip=2"),
    ]


def test_a_run_from_before_an_option_has_the_value_that_it_behaved_by(job):
    job("old", "seed=0", defaults={"eval": {}})
    job("new", "seed=1", defaults={"eval": {"sample": "auto"}})
    config = {"eval": {"sample": False}}
    job("set", "seed=2 eval.sample=false", config=config, defaults={"eval": {"sample": "auto"}})
    assert pooled() == [["new"], ["old", "set"]]


def test_defaults_that_change_only_how_a_policy_learns_make_no_other_task(job):
    config = {"env": {"id": "Hill"}}
    job("old", config=config, defaults={"env": {"time_limit": None, "action_bounds": "declared"}})
    job("new", config=config, defaults={"env": {"time_limit": "auto", "action_bounds": "auto"}})
    assert [task for task, _ in named()] == ["Hill", "Hill"]


def test_a_dataset_that_a_variable_names_is_compared_by_its_content(job):
    config = {"dataset": {"path": "${oc.env:DATA}"}}
    for seed, digest in enumerate(("aa", "bb", "aa")):
        job(seed, f"seed={seed}", config=config, provenance={"dataset_digest": digest})
    assert pooled() == [["0", "2"], ["1"]]


def test_runs_whose_variable_differed_are_other_tasks(job):
    for seed, digest in enumerate(("aa", "bb", "aa")):
        job(seed, f"seed={seed}", config=GRAVITY, provenance=gravity(digest))
    assert sorted(pooled()) == [["0", "2"], ["1"]]
    assert len({task for task, _ in named()}) == 2
    assert unverified(configs()) == []


def test_a_variable_that_gives_the_seed_is_no_difference(job):
    for seed, digest in enumerate(("aa", "bb")):
        folder = job(seed, f"seed={seed}", config=GRAVITY, provenance=gravity(digest))
        written({"seed": "${oc.env:G}", **GRAVITY}, folder / "config.yaml")
    assert (pooled(), unverified(configs())) == ([["0", "1"]], [])


@pytest.mark.parametrize("other", [{}, {"provenance": gravity("bb", "theirs")}])
def test_a_variable_that_cannot_be_compared_is_named(cli, job, other):
    job(0, "seed=0", config=GRAVITY, provenance=gravity("aa"))
    job(1, "seed=1", config=GRAVITY, **other)
    note = "env.args.g reads an environment variable, which cannot be compared"
    assert note in cli("report", "runs")[1]
    assert note in Path("runs/report.html").read_text(encoding="utf-8")
    assert pooled() == [["0", "1"]]


def test_the_code_names_only_runs_that_are_otherwise_one_config(job):
    for seed, (lr, code) in enumerate([(1, "aa"), (1, "bb"), (1, "aa"), (2, "cc")]):
        job(seed, f"seed={seed} lr={lr}", provenance={"code_digest": code})
    assert [config.label for config in configs()] == [
        "lr=1 code_digest=aa",
        "lr=1 code_digest=bb",
        "lr=2",
    ]
    assert pooled() == [["0", "2"], ["1"], ["3"]]
