"""The best checkpoint, sampled evaluation, a callback, and a dict in place of a file."""

from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import shapewright
import toy_envs
from experiments import checked, clock, lines, only, plan_of, untimed


def gambling(*overrides, **options):
    config = clock(sections={"eval": {"episodes": 4}})
    config["env"]["target"] = "toy_envs.Gambler"
    return shapewright.run(
        config, "collector.total_frames=60", "algorithm.lr=0.05", *overrides, **options
    )


@pytest.mark.trains
@pytest.mark.parametrize(("goal", "pick"), [("max", max), ("min", min)])
def test_the_best_checkpoint_has_the_best_score_also_across_a_resume(goal, pick):
    first = gambling(
        "checkpoint={best:true,every:10}", f"eval.goal={goal}", callback=lambda m: m["frames"] == 30
    )
    scores = [each["eval/team/return"] for each in shapewright.resume(first.folder).metrics]
    assert len(scores) == 6
    assert len(set(scores)) > 1
    assert shapewright.evaluate(first.folder / "checkpoints/best.pt")["eval/team/return"] == pick(
        scores
    )


def test_the_best_needs_to_know_which_way_is_better():
    overrides = ["checkpoint.best=true", "eval.score=team/entropy"]
    assert "`eval.goal`" in only(checked(clock(), *overrides)).message
    assert plan_of(clock(), *overrides, "eval.goal=min").evaluation.every is None
    search = ["hydra/sweeper=optuna", "algorithm.lr=interval(0.1,0.2)", "eval.score=team/entropy"]
    assert only(checked(clock(), *search)).code == "S117"
    assert checked(clock(), *search, "eval.goal=min").ok


@pytest.mark.trains
def test_a_sampled_evaluation_is_what_evaluate_repeats():
    result = gambling("eval.sample=true", "algorithm.lr=1e-5")
    assert shapewright.evaluate(result.folder)["eval/team/return"] == result.score
    assert shapewright.evaluate(result.folder, sample=False)["eval/team/return"] != result.score


@pytest.mark.trains
def test_a_callback_sees_each_line_and_can_stop_a_run_that_then_resumes():
    seen = []
    result = gambling(callback=lambda metrics: seen.append(metrics) or len(seen) == 2)
    assert seen == list(result.metrics) == lines(result.folder / "metrics.jsonl")
    assert '"stopped"' in (result.folder / "outcome.json").read_text()
    shapewright.resume(result.folder, callback=seen.append)
    assert [each["frames"] for each in seen] == [10, 20, 30, 40, 50, 60]


@pytest.mark.trains
def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        gambling("hydra.run.dir=run", callback=lambda metrics: 0 / (metrics["frames"] - 20))
    assert shapewright.evaluate("run")["frames"] == 20


@pytest.mark.trains
def test_tensorboard_has_every_line_once_after_a_resume():
    stopped = gambling("logger=tensorboard", callback=lambda metrics: metrics["frames"] == 20)
    result = shapewright.resume(stopped.folder)
    events = EventAccumulator(str(result.folder / "tensorboard")).Reload().Scalars("team/entropy")
    assert [each.step for each in events] == [each["frames"] for each in result.metrics]
    assert [each.value for each in events] == pytest.approx(
        [e["team/entropy"] for e in result.metrics]
    )


@pytest.mark.trains
def test_a_dict_may_hold_what_python_has_for_a_files_values():
    plain = clock(sections={"model": {"hidden": [3, 4]}, "seed": 5})
    rich = plain | {
        "model": OmegaConf.create(plain["model"]),
        "seed": np.int64(5),
        "buffer": {"layout": ("env", "time")},
    }
    rich["env"] = plain["env"] | {"target": toy_envs.Clock}
    assert untimed(shapewright.run(rich).metrics) == untimed(shapewright.run(plain).metrics)
    assert {path.name for path in Path().iterdir()} == {"outputs"}


def test_a_dict_chooses_presets_and_its_mistakes_have_keys():
    assert (
        shapewright.check({"env": "cartpole", "algorithm": "iql"}).plan.env.source.id
        == "CartPole-v1"
    )
    fault = only(shapewright.check({"algorithm": {"gama": 1}}))
    assert (fault.key, fault.origin.text) == ("algorithm.gama", "  gama: 1")
    with pytest.raises(shapewright.Fault, match=r"`env\.args\.rng` is a `Generator`"):
        shapewright.check({"env": {"args": {"rng": np.random.default_rng()}}})
    with pytest.raises(shapewright.Fault, match=r"`model\.args\.act` is a `type`"):
        shapewright.check({"model": {"args": {"act": np.float32}}})


def test_probe_declares_an_env_and_checks_a_declaration():
    found = shapewright.probe(toy_envs.Clock, "agents=3")
    assert (found.ok, "agents: 3" in found.yaml) == (True, True)
    assert not shapewright.probe(clock(), "specs.team.action.n=9").ok
