"""A trained policy is scored, filmed, and acts in a user's env."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from PIL import Image

import shapewright
from experiments import clock, in_a_new_process, written

pytestmark = pytest.mark.trains

SHORT = ["collector={num_envs:2,frames_per_batch:8,total_frames:8}", "hydra.run.dir=out"]


def test_eval_gives_the_runs_own_last_score_and_a_video_that_wandb_gets(cli):
    result = shapewright.run("agents.archers=1", "env.args.max_cycles=12", *SHORT)
    status, printed = cli("eval", "out", "--format", "json", "--video")
    assert status == 0
    assert json.loads(printed) == {
        "frames": 8,
        "episodes": 2,
        "eval/archers/return": result.score,
        "eval/archers/team_return": result.score,
        "eval/archers/greedy_return": result.score,
        "eval/sampled": 0,
        "eval/archers/episode_length": 12,
    }
    with Image.open("out/video.gif") as video:
        assert video.n_frames > 1
        assert len(video.convert("RGB").getcolors()) > 10
    (sent,) = Path("out/wandb").glob("offline-run-*/files/media/videos/**/*.gif")
    assert sent.read_bytes() == Path("out/video.gif").read_bytes()
    run = next(each for each in sent.parents if each.name.startswith("offline-run-"))
    assert sent.name in in_a_new_process("-m", "wandb", "leet", "inspect", "--json", run).stdout


def test_eval_keeps_the_normaliser_and_takes_one_checkpoint(cli):
    learning = ["transforms=[{type:normalize}]", "checkpoint.every=8", "eval.every=8"]
    result = shapewright.run(
        "env=pendulum", *SHORT, *learning, "collector.total_frames=16", "logger=none"
    )
    (group,) = result.plan.learning
    for metrics, file in zip(
        result.metrics, sorted(Path("out/checkpoints").iterdir()), strict=True
    ):
        found = json.loads(cli("eval", file, "--format", "json")[1])
        assert found[f"eval/{group}/return"] == metrics[f"eval/{group}/return"]


def test_an_env_that_cannot_be_filmed_says_so(cli):
    shapewright.run(written(clock()), "hydra.run.dir=out")
    status, printed = cli("eval", "out", "--video")
    assert (status, "eval/team/return: 5.00" in printed, "error[S501]" in printed) == (
        1,
        True,
        True,
    )
    assert not Path("out/video.gif").exists()


@pytest.mark.parametrize("model", ["model=gru", "transforms=[{type:stack_frames,n:3}]"])
def test_in_a_plain_env_it_earns_what_it_does_in_an_evaluation(model):
    words = [
        "transforms=[{type:normalize}]",
        model,
        "eval={episodes:1,seed:0,sample:false}",
        "logger=none",
    ]
    result = shapewright.run("env=pendulum", *SHORT, *words)
    env = gymnasium.make("Pendulum-v1")
    seed = int(np.random.SeedSequence(2**63).generate_state(1)[0])
    observation, info = env.reset(seed=seed)
    act, total, is_over = shapewright.load("out").start(env), 0, False
    while not is_over:
        observation, reward, _, is_over, info = env.step(act(observation, info))
        total += reward
    assert total == pytest.approx(result.score, rel=1e-4)


def test_in_a_plain_pettingzoo_env_exactly_the_living_act():
    from toy_envs import Clock

    shapewright.run(written(clock(agents=3)), "hydra.run.dir=out")
    env = Clock(agents=3, dies={1: 2})
    observations, infos = env.reset()
    act, counts = shapewright.load("out").start(env, greedy=False), []
    while env.agents:
        counts.append(len(actions := act(observations, infos)))
        observations, *_, infos = env.step(actions)
    assert counts == [3, 3, 2, 2, 2]

    env = Clock(agents=2)
    with pytest.raises(shapewright.Fault, match="the env has 2"):
        shapewright.load("out").start(env)(*env.reset())


def test_in_a_turn_based_env_it_makes_legal_moves():
    shapewright.run("env=connect_four", *SHORT, "logger=none", "eval.episodes=0")
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    env.reset(seed=0)
    act, moves = shapewright.load("out").start(env), 0
    while not any(env.terminations.values()):
        mask, move = env.last()[0]["action_mask"], act()
        assert mask[move]
        env.step(move)
        moves += 1
    assert moves >= 7


def test_eval_takes_another_env_but_not_other_networks_nor_a_stray_checkpoint(cli):
    shapewright.run(written(clock()), "hydra.run.dir=out")
    (checkpoint,) = Path("out/checkpoints").iterdir()
    assert (
        "eval/team/return: 3.00"
        in cli("eval", checkpoint.rename("out/best.pt"), "env.args.length=3")[1]
    )
    assert "activation: relu -> tanh" in cli("eval", "out/best.pt", "model.activation=tanh")[1]
    assert (
        "does not lie in its run's folder" in cli("eval", Path("out/best.pt").rename("best.pt"))[1]
    )
