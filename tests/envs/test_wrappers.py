"""`env.wrappers` lie around the env wherever it is made."""

import pytest

import shapewright
from experiments import checked, clock, only, plan_of, written

SHORT = [
    "collector.num_envs=2",
    "collector.frames_per_batch=4",
    "collector.total_frames=4",
    "logger=none",
]


def wrapped(config, *wrappers):
    config["env"]["wrappers"] = [
        {"target": f"user_code.{name}", "args": args} for name, args in wrappers
    ]
    return config


@pytest.mark.trains
@pytest.mark.parametrize("workers", [0, 2])
def test_the_first_is_the_innermost_in_training_and_evaluation(workers):
    config = wrapped(clock(), ("Doubled", {"factor": 1, "bonus": 1}), ("Doubled", {"factor": 3}))
    (metrics,) = shapewright.run(config, f"collector.workers={workers}", "eval.episodes=1").metrics
    assert metrics["team/return"] == metrics["eval/team/return"] == 5 * (1 + 1) * 3


@pytest.mark.trains
def test_specs_describe_the_result_and_probe_keeps_the_wrappers():
    config = wrapped({"env": {"library": "gymnasium", "id": "CartPole-v1"}}, ("first_two", {}))
    file = written(shapewright.probe(config).yaml)
    (spec,) = [
        s for k, s in shapewright.run(file, *SHORT).plan.specs("env").items() if "observation" in k
    ]
    assert spec.feature_shape == (2,)
    with pytest.raises(shapewright.Fault, match=r"the env returned \[2\]"):
        shapewright.run("env=cartpole", "env.wrappers=[{target:user_code.first_two}]", *SHORT)


@pytest.mark.trains
@pytest.mark.parametrize("preset", ["navigation", "simple_spread"])
def test_a_librarys_env_is_wrapped_and_no_twin_stands_in(preset):
    overrides = [f"env={preset}", *SHORT, "eval.episodes=0", "env.compiled=false"]
    assert shapewright.run(*overrides, "env.wrappers=[{target:user_code.Forwarding}]").metrics
    with pytest.raises(shapewright.Fault, match="returns a `NoneType`, not an env"):
        shapewright.run(*overrides, "env.wrappers=[{target:user_code.forgetful}]")


def test_a_twin_covers_neither_wrappers_nor_metrics():
    for override in ("env.wrappers=[{target:a.B}]", "env.metrics.won=last"):
        assert plan_of(None, override).env.twin.recipe is None
        assert only(checked(None, override, "env.compiled=true")).code == "S515"


@pytest.mark.parametrize(
    ("wrappers", "key"),
    [
        ("[user_code.Doubled]", "env.wrappers.0"),
        ("[{args:{p:1}}]", "env.wrappers.0.target"),
        ("[{target:user_code.Doubled,p:1}]", "env.wrappers.0.p"),
        (
            "[{target:user_code.Doubled},{target:user_code.Doubled,args:{p:1}}]",
            "env.wrappers.1.args.p",
        ),
        ("[{target:user_code.Dubled}]", "env.wrappers.0.target"),
    ],
)
def test_a_mistake_is_found_at_its_key(wrappers, key):
    assert only(shapewright.check(clock(), f"env.wrappers={wrappers}", build=True)).key == key
