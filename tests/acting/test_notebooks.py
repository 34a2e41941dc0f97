"""A trained policy's episodes as TensorDicts, as NumPy arrays, and in the user's array env."""

import numpy as np
import pytest
import torch

import shapewright
from ailing_envs import Signs, signs
from experiments import box, clock, discrete, training, two_groups, written
from shapewright.backend.tensors import leaves

pytestmark = pytest.mark.trains


def test_rollout_gives_the_episodes_that_evaluate_scores():
    folder = shapewright.run(signs(80, 80, length=7), "model=gru", "buffer.slice_len=4").folder
    episodes = shapewright.rollout(folder, episodes=6)
    assert [episode.batch_size for episode in episodes] == [(7,)] * 6
    assert episodes[0]["team"].batch_size == (7, 2)
    with training(signs(80, 80), "model=gru", "buffer.slice_len=4") as run:
        assert leaves(episodes[0]).keys() == leaves(run.source.collector.collect()).keys()
    for episode in episodes:
        obs = episode["team", "observation"]
        assert torch.equal(obs[1:], episode["next", "team", "observation"][:-1])
        is_right = episode["team", "action"] == obs.argmax(-1)
        assert torch.equal(episode["next", "team", "reward"][..., 0], is_right.float())
        assert episode["next", "done"][:, 0].tolist() == [False] * 6 + [True]
    total = sum(episode["next", "team", "reward"].sum() for episode in episodes)
    assert total / 12 == pytest.approx(shapewright.evaluate(folder, episodes=6)["eval/team/return"])


@pytest.mark.parametrize(
    "config",
    [clock(dies={0: 2}), two_groups(discrete(3), box(2, low=-1, high=1))],
    ids=["a death", "two groups"],
)
def test_a_recording_holds_the_same_steps_as_npz_and_as_json(cli, config):
    contents = []
    for name in ("data.npz", "data.json"):
        assert cli("record", written(config), "--random", "--episodes", 3, "--out", name)[0] == 0
        with training(config, "algorithm=bc", f"dataset.path={name}") as run:
            contents.append([leaves(buffer.contents()) for buffer in run.source.buffers])
    torch.testing.assert_close(*contents, rtol=0, atol=0)
    with np.load("data.npz") as arrays:
        assert {"obs", "reds/obs"} & set(arrays)


def test_a_policy_acts_in_an_array_env_of_any_size_with_partial_resets():
    transforms = "transforms=[{type:normalize},{type:stack_frames,n:2}]"
    result = shapewright.run(signs(2400), transforms, "algorithm={lr:0.01,gamma:0}")
    env, policy = Signs(3), shapewright.load(result.folder)
    act = policy.start(env, greedy=True)
    actions, rewards = act(env.reset(np.ones(3, bool), [0, 1, 2])), []
    env.t[0] = 4  # so that its episodes end at other steps
    for _ in range(40):
        step = env.step(actions)
        actions = act(step)
        rewards.append(step["team.reward"])
        if (done := step["truncated"]).any():
            actions = act(env.reset(done, None), done)
    assert np.mean(rewards) > 0.8
