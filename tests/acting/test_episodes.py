import numpy as np
import pytest

from acting import trace_for
from experiments import clock, plan_of, training
from shapewright.acting.episodes import EpisodeStatistics
from shapewright.acting.evaluation import evaluate
from shapewright.acting.metrics import episode_metrics
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.opponents.sides import one_side


def test_a_dead_agents_pay_counts_and_one_that_took_no_part_has_no_return():
    plan = plan_of(clock(envs=1))
    sides, is_fixed = one_side(plan), {"team": np.zeros((1, 2), bool)}
    statistics = EpisodeStatistics(plan.specs("env"), None, (), sides, is_fixed)
    context = plan, Assignment(None, ["team"], sides), trace_for(plan)

    def play(*steps):
        for rewards, alive in steps:
            after = {"team.reward": np.array([rewards])[..., None]}
            statistics.add_step({"team.mask": np.array([alive], bool)}, after)

    play(([1.0, 2], [1, 1]))
    assert episode_metrics(statistics.take(), *context) == {}
    for steps in ([([4.0, 3], [1, 0])], [([8.0, 0], [1, 0])], []):
        play(*steps)
        statistics.finish(np.array([0]))
    episodes = statistics.take()["team"]
    assert episodes.returns.nan_to_num(-1).tolist() == [[5, 5], [8, -1]]
    assert episodes.lengths.tolist() == [[2, 1], [1, 0]]
    assert episode_metrics({"team": episodes}, *context) == {
        "team/return": 6,
        "team/episode_length": 4 / 3,
    }


@pytest.mark.trains
def test_training_and_evaluation_count_alike_and_in_the_envs_own_units():
    args = {"loc": 0, "scale": 0.1, "in_keys": ["team.reward"]}
    scaling = {"type": "torchrl", "target": "RewardScaling", "output": {}, "args": args}
    with training(clock(dies={"1": 2}, sections={"transforms": [scaling]})) as run:
        assert run.source.collector.collect()["next", "team", "reward"].max() == pytest.approx(0.1)
        episodes = evaluate(run.learners.policy, None, run.trace, sample=False, episodes=3).groups[
            "team"
        ]
    assert episodes.lengths.tolist() == episodes.returns.tolist() == [[5, 2]] * 3
    assert run.source.collector.metrics["team/return"] == 3.5
