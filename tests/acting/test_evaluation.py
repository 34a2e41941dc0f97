from pathlib import Path

import pytest

import shapewright
from acting import played
from experiments import checked, clock, lines, only, plan_of, training, untimed, written
from shapewright.acting.evaluation import evaluate
from shapewright.learning.learners import load_learners

pytestmark = pytest.mark.trains


def metrics_of(config, *overrides):
    with training(config, *overrides) as run:
        return untimed(run.train())


def test_an_interval_fires_when_it_is_passed_and_at_the_end():
    metrics = metrics_of(
        clock(dies={"1": 2}), "collector.total_frames=60", "eval={episodes:3,every:25}"
    )
    assert [each.get("eval/team/return") for each in metrics] == [None, None, 3.5, None, 3.5, 3.5]


def test_a_long_episode_is_played_whole_and_one_that_is_cut_is_said_to_be(cli):
    (metrics,) = metrics_of(clock(envs=1, length=1100), "eval.episodes=1")
    assert (metrics["eval/team/return"], "eval/cut_episodes" in metrics) == (1100, False)
    words = [written(clock(length=99)), "eval.episodes=3", "hydra.run.dir=out"]
    assert "3 episodes cut short by `eval.max_steps`" in cli(*words, "eval.max_steps=7")[1]
    (metrics,) = lines("out/metrics.jsonl")
    assert (metrics["eval/team/return"], metrics["eval/cut_episodes"]) == (7, 3)


def test_the_default_limit_cuts_no_episode_without_a_warning():
    plan, told = plan_of(clock(), "eval.episodes=3"), []
    brief = plan.model_copy(
        update={"evaluation": plan.evaluation.model_copy(update={"max_steps": 2})}
    )
    learners = load_learners(brief, None, told.append)
    evaluate(learners.policy, None, learners.trace, sample=False)
    assert [each.message for each in told] == ["3 of 3 episodes had not ended after 2 steps"]


def test_eval_honours_a_seed_and_warns_of_an_override_that_does_nothing(cli):
    config = clock()
    config["env"]["target"] = "toy_envs.Gambler"
    shapewright.run(written(config), "hydra.run.dir=out")
    usual, five, again, six = (
        cli("eval", "out", "--sample", *words) for words in ([], ["seed=5"], ["seed=5"], ["seed=6"])
    )
    assert (five, len({usual, five, six})) == (again, 3)
    assert "`algorithm.lr` bears only on training" in cli("eval", "out", "algorithm.lr=1")[1]


def test_a_score_that_is_never_logged_is_refused_but_a_stored_run_with_one_opens():
    problem = only(checked(clock(), "eval.score=eval/team/return"))
    assert (problem.key, "`team/return`" in problem.notes[0]) == ("eval.score", True)
    assert (
        shapewright.run("exp.yaml", "eval.score=team/episode_length", "hydra.run.dir=out").score
        == 5
    )
    stored = Path("out/config.yaml")
    stored.write_text(stored.read_text().replace("team/episode_length", "win_rate"))
    shapewright.load("out", trust=True)


@pytest.mark.parametrize("preset", ["cartpole", "navigation"])
def test_evaluating_changes_nothing_in_the_training(preset):
    common = [f"env={preset}", "transforms=[{type:normalize}]", "env.args.max_steps=5"][
        : 2 + (preset == "navigation")
    ]
    common += ["collector={num_envs:2,frames_per_batch:32,total_frames:96}"]
    once, often = metrics_of(None, *common), metrics_of(None, *common, "eval.every=1")
    assert once[-1] == often[-1]
    assert once[0] == {name: v for name, v in often[0].items() if not name.startswith("eval/")}
    assert "eval/sampled" in often[0]


def test_evaluation_uses_the_trained_statistics_and_leaves_them_still():
    with training(clock(sections={"transforms": [{"type": "normalize"}]})) as run:
        list(run.train())
        (standardiser,) = run.source.collector.transforms.transforms[0].standardisers
        seen = played(run.learners.policy, 5)["team.observation"][:, 0, 0, 1].tolist()
    deviation = (standardiser.squares[1] / standardiser.count).sqrt()
    assert seen == pytest.approx(
        [((step - standardiser.mean[1]) / deviation).item() for step in range(5)], abs=1e-5
    )
