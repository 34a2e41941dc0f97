import pytest
import torch
from tensordict import TensorDict

from experiments import clock, plan_of, training
from shapewright.runtime.rollout.episodes import EpisodeStatistics
from shapewright.runtime.rollout.evaluation import evaluate


def batch(rewards, alive, done):
    """Steps of one env, each with a value for two agents."""
    after = {"team": {"reward": torch.tensor([rewards])[..., None]}}
    after["done"] = torch.tensor([done]).bool()[..., None]
    return TensorDict(
        {"team": {"mask": torch.tensor([alive]).bool()}, "next": after}, [1, len(done)]
    )


def test_an_episode_spans_batches_and_an_agent_that_took_no_part_has_no_return():
    statistics = EpisodeStatistics(plan_of(clock(envs=1)), "team")
    assert statistics.add_batch(batch([[1.0, 2]], [[1, 1]], [0])).metrics("team") == {}
    episodes = statistics.add_batch(
        batch([[4.0, 99], [8, 99], [99, 99]], [[1, 0], [1, 0], [1, 1]], [1, 1, 0])
    )
    assert episodes.returns.nan_to_num(-1).tolist() == [[5, 2], [8, -1]]
    assert episodes.lengths.tolist() == [[2, 1], [1, 0]]
    assert episodes.metrics("team") == {"team/return": 5}


@pytest.mark.trains
def test_training_and_evaluation_count_an_episode_alike():
    with training(clock(dies={"1": 2})) as run:
        run.collector.collect()
        episodes = evaluate(run.learners.policy, episodes=3)["team"]
    assert episodes.lengths.tolist() == episodes.returns.tolist() == [[5, 2]] * 3
    assert run.collector.metrics["team/return"] == 3.5
