"""Self-play against a pool of snapshots."""

import os
import signal
from pathlib import Path

import pytest
import torch

import shapewright
from experiments import lines, paused, training, untimed, written
from players import CALLS, higher, higher_in_groups, script
from processes import iterations_of, started, wait_until
from shapewright.backend import checkpoints

pytestmark = pytest.mark.trains


def learners_seats(batch, *groups):
    """The share of the episodes that each pattern of the learner's seats has."""
    masks = torch.cat([batch[group, "mask"] for group in groups], -1).flatten(0, 1)
    patterns, counts = masks.long().unique(dim=0, return_counts=True)
    return dict(zip(map(tuple, patterns.tolist()), (counts / len(masks)).tolist(), strict=True))


@pytest.mark.parametrize(
    ("config", "shares"),
    [
        (higher(), {(1, 1): 0.4, (1, 0): 0.3, (0, 1): 0.3}),
        (higher_in_groups(), {(1, 1): 0.4, (1, 0): 0.3, (0, 1): 0.3}),
        (
            higher(args={"names": ["a", "b", "c"]}),
            {(1, 1, 1): 0.4, (1, 0, 0): 0.2, (0, 1, 0): 0.2, (0, 0, 1): 0.2},
        ),
        (
            higher(args={"names": ["a", "b", "c"]}, policies={"b": script()}),
            {(1, 0, 1): 0.4, (1, 0, 0): 0.3, (0, 0, 1): 0.3},
        ),
    ],
)
def test_seats_are_shuffled_and_the_newest_policy_has_its_share(config, shares):
    with training(
        config, "self_play={latest:0.4,every:1}", "collector={num_envs:10,frames_per_batch:1000}"
    ) as run:
        seats = learners_seats(run.source.collector.collect(), *config["agents"])
    assert seats == pytest.approx(shares, abs=0.05)


def test_a_seat_is_kept_for_a_whole_episode_while_the_opponent_changes():
    config = higher(args={"length": 7}, steps=3, self_play={"latest": 0, "every": 1, "pool": 1})
    with training(config, "collector.total_frames=42") as run:
        masks = torch.cat([run.source.batch["team", "mask"] for _ in run.train()], 1).unflatten(
            1, (3, 7)
        )
    assert (masks == masks[:, :, :1]).all()
    assert (masks.sum(-1) == 1).all()


@pytest.mark.parametrize("make", [higher, higher_in_groups])
@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_a_learner_comes_to_beat_its_first_snapshot_which_stays_as_it_was(make, algorithm):
    config = make(steps=100, self_play={"latest": 0, "every": 10**6}, eval={"episodes": 40})
    tuning = ["algorithm.lr=0.01", "collector.total_frames=3000"]
    if algorithm == "iql":  # PPO samples its actions, and needs longer to stop losing
        tuning += ["algorithm.updates=16", "model.hidden=[16]", "collector.total_frames=1600"]
    with training(config, f"algorithm={algorithm}", *tuning) as run:
        *_, last = run.train()
    for group in config["agents"]:
        assert last[f"{group}/fixed/return"] == pytest.approx(-1, abs=0.3)
        assert last[f"{group}/win_rate"] == pytest.approx(2 / 3, abs=0.15)
        assert last[f"eval/{group}/loss_rate"] == 0 < last[f"eval/{group}/win_rate"]


def test_the_pool_holds_the_newest_snapshots_and_no_optimiser():
    with training(higher(self_play={"pool": 3, "every": 15}), "collector.total_frames=200") as run:
        list(run.train())
        pool = run.state_dict()["pool"]
        assert len(run.source.collector.rollout._players._players) <= 2
    assert [each["frames"] for each in pool] == [170, 180, 200]
    assert pool[0]["learners"]["team"]["optimiser"] is None
    first, last = (each["learners"]["team"]["actor"] for each in pool[::2])
    assert not all(map(torch.equal, first.values(), last.values()))


def test_in_evaluation_the_learner_takes_each_seat_in_turn_unless_one_is_named():
    config = higher(self_play={"every": 1}, eval={"episodes": 6, "policies": {"team": script()}})
    config["collector"] |= {"num_envs": 1, "frames_per_batch": 10}
    folder = shapewright.run(written(config), "env.agent_returns=true").folder
    from_both = shapewright.evaluate(folder)
    assert {"eval/team/agent_0/return", "eval/team/agent_1/return"} <= from_both.keys()
    assert from_both["eval/team/loss_rate"] == 0
    from_one = shapewright.evaluate(folder, "~eval.policies.team", "eval.policies.left.type=random")
    assert "eval/team/agent_0/return" not in from_one
    assert "eval/team/win_rate" not in shapewright.evaluate(folder, "~eval.policies.team")


def test_a_scripted_agent_stays_in_an_evaluation_against_random_play():
    config = higher(
        args={"names": ["a", "b", "c"]}, policies={"b": script(action=2)}, self_play={"every": 1}
    )
    folder = shapewright.run(written(config)).folder
    CALLS.clear()
    shapewright.evaluate(folder, episodes=4, sample=False)
    assert len(CALLS) == 4


def test_a_seed_decides_a_run_whether_or_not_it_is_evaluated():
    def metrics(*overrides):
        with training(
            higher(self_play={"every": 10}), "collector.total_frames=50", *overrides
        ) as run:
            return [{k: v for k, v in m.items() if "eval" not in k} for m in untimed(run.train())]

    assert metrics() == metrics("eval={episodes:3,every:10}")


def test_kill_and_resume_keep_the_pool(cli):
    config = paused(at=32) | {"self_play": {"pool": 4, "every": 20}, "checkpoint": {"every": 10}}
    with started(written(config), "collector.total_frames=80", "hydra.run.dir=out") as process:
        wait_until(
            lambda: iterations_of("out") == 6 and Path("out/checkpoints/000000060.pt").exists()
        )
        os.kill(process.pid, signal.SIGKILL)
    before = checkpoints.read(Path("out/checkpoints/000000060.pt"))["pool"]
    Path("pause").unlink()
    assert cli("resume", "out")[0] == 0
    after = checkpoints.read(Path("out/checkpoints/000000080.pt"))["pool"]
    assert [[each["frames"] for each in pool] for pool in (before, after)] == [
        [0, 20, 40, 60],
        [20, 40, 60, 80],
    ]
    for old, new in zip(before[1:], after[:3], strict=True):
        torch.testing.assert_close(
            new["learners"]["team"]["actor"], old["learners"]["team"]["actor"], rtol=0, atol=0
        )
    assert len(lines("out/metrics.jsonl")) == 8
