import pytest

from experiments import clock, training, untimed
from shapewright.runtime.rollout.evaluation import evaluate

pytestmark = pytest.mark.trains


def metrics_of(config, *overrides):
    with training(config, *overrides) as run:
        return untimed(run.train())


def test_an_interval_fires_when_it_is_passed_and_at_the_end():
    metrics = metrics_of(
        clock(dies={"1": 2}), "collector.total_frames=60", "eval={episodes:3,every:25}"
    )
    assert [each.get("eval/team/return") for each in metrics] == [None, None, 3.5, None, 3.5, 3.5]


def test_an_episode_is_scored_at_max_steps():
    (metrics,) = metrics_of(clock(length=99), "eval={episodes:1,max_steps:7}")
    assert metrics["eval/team/return"] == 7


@pytest.mark.parametrize("preset", ["cartpole", "navigation"])
def test_evaluating_changes_nothing_in_the_training(preset):
    common = [f"env={preset}", "transforms=[{type:normalize}]", "env.args.max_steps=5"][
        : 2 + (preset == "navigation")
    ]
    common += ["collector={num_envs:2,frames_per_batch:32,total_frames:96}"]
    once, often = metrics_of(None, *common), metrics_of(None, *common, "eval.every=1")
    assert once[-1] == often[-1]
    assert len(often[0]) == len(once[0]) + 1


def test_evaluation_uses_the_trained_statistics_and_leaves_them_still():
    seen = []
    with training(clock(sections={"transforms": [{"type": "normalize"}]})) as run:
        list(run.train())
        (standardiser,) = run.collector.env.transform[1].standardisers

        def act(now):
            seen.append(now["team", "observation"][0, 0, 1].item())
            return run.learners.policy(now)

        evaluate(run.learners.policy, act, 1)
    deviation = (standardiser.squares[1] / standardiser.count).sqrt()
    assert seen == pytest.approx(
        [((step - standardiser.mean[1]) / deviation).item() for step in range(5)], abs=1e-5
    )
