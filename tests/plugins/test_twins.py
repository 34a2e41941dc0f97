import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from pettingzoo.butterfly.knights_archers_zombies.src import constants

import shapewright
from acting import rollout_of
from experiments import ROOT, checked, in_a_new_process, only, plan_of, training, untimed
from shapewright import Fault
from shapewright.building import build
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink
from twin_configs import TWINS, assert_twin_agrees

SHORT = [
    *("collector={num_envs:2,frames_per_batch:80,total_frames:160}", "buffer.batch_size=40"),
    *("algorithm.epochs=1", "eval={episodes:1,max_steps:5}", "logger=none"),
]
KAZ = ["env=kaz", "agents.knights=1", "env.args.max_cycles=30", "env.args.spawn_delay=3", *SHORT]


@pytest.mark.trains
@pytest.mark.parametrize("env", TWINS)
def test_a_twin_gives_what_the_original_does_under_generated_arguments(env):
    cases = {"kaz": (range(5), 200), "kaz_pixels": ([0, 2], 150)}
    cases |= {"lbf": (range(10), 150), "lbf_2021": (range(6), 150), "rware": (range(10), 300)}
    seeds, steps = cases.get(env, (range(4), 60))
    paid, died, cut = sum(assert_twin_agrees(env, seed, steps) for seed in seeds)
    assert min(paid, cut) > 0
    assert (died > 0) == env.startswith("kaz")


@pytest.mark.trains
@pytest.mark.parametrize("words", [KAZ, ["env=simple_tag", *SHORT]])
def test_one_seed_gives_one_run_with_a_twin_and_without(words):
    twin, original = (shapewright.run(*words, f"env.compiled={each}") for each in ("true", "false"))
    assert untimed(twin.metrics) == untimed(original.metrics)


@pytest.mark.trains
def test_a_groups_agents_need_not_be_neighbours_in_the_env():
    env = plan_of(None, "env=simple_spread", *SHORT).env
    actions, steps = np.array([[1, 2, 3], [4, 0, 1]]), []
    for places in ({"all": [0, 1, 2]}, {"outer": [0, 2], "middle": [1]}):
        groups = {group: [f"agent_{i}" for i in indices] for group, indices in places.items()}
        twin = build(env.twin.recipe, source=env.source, groups=groups)
        twin.reset(np.ones(2, bool), [0, 1])
        steps.append(twin.step({group: actions[:, indices] for group, indices in places.items()}))
    for key in ("observation", "reward"):
        assert steps[1][f"outer.{key}"].any()
        np.testing.assert_array_equal(steps[1][f"outer.{key}"], steps[0][f"all.{key}"][:, [0, 2]])


@pytest.mark.trains
def test_a_run_says_that_it_trains_on_a_twin_and_evaluates_on_the_original(cli):
    assert "Training on a compiled twin" in cli(*KAZ)[1]
    with training(None, *KAZ) as run, rollout_of(run.learners.policy) as rollout:
        assert type(run.source.collector.env) is ArrayVectorEnv
        assert type(rollout.env) is LocalVectorEnv


def other_rules(monkeypatch):
    monkeypatch.setattr(constants, "ARROW_SPEED", 44)


def no_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    names = [name for name in sys.modules if name.startswith("shapewright_plugins.twins.")]
    for name in sorted(names, reverse=True):
        package, _, child = name.rpartition(".")
        monkeypatch.delattr(sys.modules[package], child)
        monkeypatch.delitem(sys.modules, name)


@pytest.mark.trains
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(other_rules, "the twin differs from it, where `archers.observation`"), (no_numba, "numba")],
)
def test_a_twin_that_cannot_be_trusted_is_left_or_refused(spoil, reason, monkeypatch):
    plans = [plan_of(None, *KAZ, f"env.compiled={each}") for each in ("auto", "true")]
    spoil(monkeypatch)
    warnings = []
    with Trainer(plans[0], Sink(), warn=warnings.append) as run:
        assert type(run.source.collector.env) is LocalVectorEnv
    assert [(each.code, reason in each.message) for each in warnings] == [("S515", True)]
    with pytest.raises(Fault) as caught, Trainer(plans[1], Sink()):
        pass
    assert (only(caught.value).code, reason in only(caught.value).message) == ("S515", True)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("env=cartpole", "it has no twin"),
        ("env=kaz +env.args.render_mode=human", "does not cover `render_mode: human`"),
        ("env=kaz +env.reseed=true", "does not cover `env.reseed`"),
        ("env=simple_spread +env.args.radius=0.5", "does not cover `radius: 0.5`"),
        (
            "env=simple_spread specs.agents.action.kind=one_hot +specs.agents.action.shape=[5]",
            "a one_hot action",
        ),
    ],
)
def test_check_refuses_to_require_a_twin_that_does_not_cover_the_config(words, reason):
    assert checked(None, *words.split()).ok
    (error,) = (
        each
        for each in checked(None, *words.split(), "env.compiled=true").diagnostics
        if each.severity == "error"
    )
    assert (error.code, error.key, reason in error.message) == ("S515", "env.compiled", True)


@pytest.mark.trains
def test_auto_says_what_the_twin_does_not_cover():
    warnings = []
    with Trainer(plan_of(None, *KAZ, "+env.reseed=true"), Sink(), warn=warnings.append):
        assert ["does not cover `env.reseed`" in each.message for each in warnings] == [True]


@pytest.mark.trains
def test_a_run_resumes_with_or_without_its_twin():
    folder = shapewright.run(*KAZ).folder
    result = shapewright.resume(folder, "collector.total_frames=240", "env.compiled=false")
    assert result.metrics[-1]["frames"] == 240


@pytest.mark.trains
def test_compiled_code_is_cached_also_where_the_package_cannot_be_written_to():
    copy = Path("site/shapewright_plugins")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "plugins/shapewright_plugins", copy, ignore=ignore)
    (copy / "twins/mpe/__pycache__").touch()  # unlike a folder's mode, this also stops root
    code = (
        "from shapewright_plugins.twins.mpe.rules import _straying as f;"
        "f(2.0); print(sum(f.stats.cache_hits.values()))"
    )
    variables = {"PYTHONPATH": "site", "XDG_CACHE_HOME": str(Path("cache").resolve())}
    hits = [in_a_new_process("-c", code, env=variables).stdout.split()[-1] for _ in range(2)]
    assert hits == ["0", "1"]
    assert list(Path("cache").rglob("*.nbc"))
