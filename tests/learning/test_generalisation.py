"""Evaluation tasks, curricula, pools of frozen partners, videos and saved evaluations."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shapewright
from ailing_envs import signs
from experiments import checked, clock, only, untimed, written
from shapewright import Fault

KAZ = "env=kaz ~tuned collector={num_envs:2,frames_per_batch:8,total_frames:8} logger=none"
KAZ = [*KAZ.split(), "env.args.max_cycles=4", "agents.archers=1"]


def short(frames=120, **sections):
    config = signs(frames, 40, scale=0, level=1)
    config["env"] |= sections.pop("env", {})
    return config | sections


def stages(*pairs):
    return {"curriculum": [{"from": start, "args": {"level": level}} for start, level in pairs]}


@pytest.mark.trains
def test_a_task_is_scored_in_its_own_env_and_changes_nothing_else():
    tasks = {"hard": {"env": {"args": {"level": 3}}}, "brief": {"env.args.length": 2}}
    result = shapewright.run(written(short(eval={"tasks": tasks, "every": 80})))
    last = result.metrics[-1]
    returns = [last[f"eval/{task}team/return"] for task in ("", "hard/", "brief/")]
    assert returns == [10, 30, 2]
    plain = shapewright.run(short(eval={"every": 80})).metrics
    for line, expected in zip(untimed(result.metrics), untimed(plain), strict=True):
        assert {name: line[name] for name in expected} == expected
    assert shapewright.evaluate(result.folder)["eval/hard/team/return"] == 30


@pytest.mark.trains
def test_a_task_may_have_more_agents_than_the_critic_knows():
    config = clock(sections={"algorithm": {"critic": "centralised"}})
    config["env"]["args"]["agents"] = "${agents.team}"
    config["eval"] = {"episodes": 1, "tasks": {"crowd": {"agents": {"team": 5}}}}
    config["env"]["agent_returns"] = True
    assert shapewright.run(config).metrics[-1]["eval/crowd/team/agent_4/return"] == 5


@pytest.mark.parametrize(
    ("task", "overrides", "code", "text"),
    [
        ({"agents": {"agents": 4}}, [], "S308", "in the task, `agents.observation`"),
        ({"env": {"args": {"N": 4}}}, [], "S115", "shapes follow `agents.agents`"),
        ({"algorithm": {"lr": 1}}, [], "S109", "cannot change `algorithm`"),
        ({"env": "lbf"}, [], "S109", "should be a mapping"),
        ({"env": {"argz": {}}}, [], "S108", "did you mean `args`"),
    ],
)
def test_the_checker_refuses_a_task_that_the_policy_cannot_play(task, overrides, code, text):
    report = checked({"env": "simple_spread", "eval": {"tasks": {"big": task}}}, *overrides)
    assert (only(report).code, only(report).file) == (code, "exp.yaml")
    assert text in str(Fault(*report.diagnostics))


@pytest.mark.parametrize(
    ("overrides", "is_ok"),
    [([], True), (["transforms=[{type:normalize}]"], False), (["model=mlp"], False)],
)
def test_more_entities_fit_only_without_layers_or_statistics_of_their_number(overrides, is_ok):
    assert checked(None, *KAZ, "eval.tasks.two.agents.archers=2", *overrides).ok == is_ok


@pytest.mark.trains
@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_a_curriculum_changes_the_training_env_and_survives_a_resume(algorithm):
    config = short(160, env=stages((40, 2), (100, 5)))
    options = f"algorithm={algorithm}", "buffer.batch_size=8", "buffer.capacity=40"
    options += ("algorithm.warmup_frames=0",) * (algorithm == "iql")
    result = shapewright.run(config, *options, callback=lambda line: line["frames"] == 120)
    metrics = shapewright.resume(result.folder).metrics
    assert [line["team/return"] for line in metrics] == [10, 20, 20, 50]
    assert [line["curriculum/stage"] for line in metrics] == [-1, 0, 0, 1]
    assert metrics[-1]["eval/team/return"] == 10


@pytest.mark.trains
@pytest.mark.parametrize(
    "sections", [{"env": stages((80, 7))}, {"eval": {"tasks": {"x": {"env.args.level": 7}}}}]
)
def test_an_env_that_cannot_be_built_stops_the_run_before_it_trains(sections):
    seen = []
    with pytest.raises((Fault, ValueError), match="there is no level 7"):
        shapewright.run(written(short(**sections)), "env.args.fails_at=7", callback=seen.append)
    assert not seen


@pytest.mark.parametrize(
    ("curriculum", "code"),
    [
        ([{"from": 9, "args": {}}, {"from": 9}], "S109"),
        ([{"args": {}}], "S110"),
        ([{"from": 0, "arg": {}}], "S108"),
        ([{"from": 10**9}], "S403"),
        ([{"from": 0, "args": {"max_num_food": 3}}], "S308"),
    ],
)
def test_the_checker_reads_a_curriculum(curriculum, code):
    report = checked({"defaults": [{"env": "lbf"}], "env": {"curriculum": curriculum}})
    assert (report.diagnostics[0].code, report.diagnostics[0].file) == (code, "exp.yaml")


def _actions_of_partner(folder, episodes):
    """The action that `agent_1` takes throughout each episode."""
    batches = shapewright.rollout(folder, episodes=episodes)
    actions = [set(batch["team", "action"][:, 1].tolist()) for batch in batches]
    assert all(len(taken) == 1 for taken in actions)
    return [taken.pop() for taken in actions]


@pytest.mark.trains
def test_each_episode_meets_one_run_of_a_pool_which_a_sweep_can_be(cli):
    written(
        """
        import torch

        class Always(torch.nn.Module):
            def __init__(self, inputs, outputs, action):
                super().__init__()
                self.layer, self.bias = torch.nn.Linear(3, outputs), 99 * torch.eye(outputs)[action]

            def forward(self, observation):
                return self.layer(observation).tanh() + self.bias
        """,
        "always.py",
    )
    model = {"type": "module", "target": "always.Always", "critic": {"type": "mlp"}}
    partners = written(clock(sections={"model": model}), "partners.yaml")
    assert cli("-m", partners, "model.args.action=1,2,4", "hydra.sweep.dir=pool")[0] == 0
    config = clock(envs=4, steps=20)
    config["policies"] = {"agent_1": {"type": "frozen", "run": "pool", "sample": False}}
    result = shapewright.run(written(config))
    assert result.plan.policies[0].pool == ("pool/0", "pool/1", "pool/2")

    shutil.rmtree("pool")  # the run has its own copies
    assert sorted(_actions_of_partner(result.folder, 6)) == [1, 1, 2, 2, 4, 4]
    assert cli("record", result.folder, "--out", "data.npz", "--episodes", 24)[0] == 0
    data = np.load("data.npz")
    played = {
        (e, a) for e, a, s in zip(data["eps_id"], data["actions"], data["seat"], strict=True) if s
    }
    assert (len(played), {action for _, action in played}) == (24, {1, 2, 4})
    assert len(shapewright.resume(result.folder, "collector.total_frames=160").metrics) == 2


@pytest.mark.trains
def test_every_run_of_a_pool_must_fit_and_have_finished(cli):
    assert cli("-m", written(clock(), "fits.yaml"), "seed=0,1", "hydra.sweep.dir=pool")[0] == 0
    shapewright.run(signs(40, 40), "hydra.run.dir=other")
    config = clock()
    config["policies"] = {"agent_1": {"type": "frozen", "run": ["pool", "other"]}}
    assert "the policy of `other` does not fit" in only(checked(config)).message
    outcome = Path("pool/1/outcome.json")
    outcome.write_text(json.dumps(json.loads(outcome.read_text()) | {"status": "stopped"}))
    assert "1 of the 2 runs in this folder have not finished" in only(checked(config)).message


@pytest.mark.trains
def test_videos_reach_the_folder_wandb_and_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    config = short(logger={"tensorboard": True}, eval={"video": 80})
    folder = shapewright.run(config).folder
    videos = sorted((folder / "videos").glob("*.gif"))
    assert [int(path.stem) for path in videos] == [80, 120]
    with Image.open(videos[0]) as gif:
        assert gif.n_frames == 10
    assert len(list(folder.glob("wandb/*-run-*/files/media/videos/eval/*.gif"))) == 2
    images = EventAccumulator(str(folder / "tensorboard")).Reload().Images("eval/video")
    assert [(i.step, i.encoded_image_string) for i in images] == [
        (int(path.stem), path.read_bytes()) for path in videos
    ]


@pytest.mark.trains
def test_an_env_that_cannot_be_filmed_brings_one_warning():
    with pytest.warns(UserWarning, match="cannot be filmed") as found:
        result = shapewright.run(clock(), "eval.video=10", "collector.total_frames=30")
    assert (len(found), len(result.metrics)) == (1, 3)


@pytest.mark.trains
@pytest.mark.usefixtures("without_figures")
def test_a_saved_evaluation_is_reported_until_the_run_trains_on(cli):
    def reported():
        assert cli("report", "runs")[0] == 0
        with Path("runs/scores.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if "hard" in row["metric"]]
        return [(row["metric"], row["iqm"], row["seeds"]) for row in rows]

    assert cli("-m", written(short(40)), "seed=0,1", "hydra.sweep.dir=runs")[0] == 0
    assert cli("eval", "runs", "env.args.level=4", "--save", "hard")[0] == 0
    assert reported() == [("eval/hard/team/return", "40", "2")]
    status, printed = cli("eval", "runs/0", "env.args.level=5", "--save", "hard")
    assert (status, "save it under another name" in printed) == (1, True)

    Path("runs/0/evaluations/hard.json").unlink()
    shapewright.evaluate("runs/0", "env.args.level=5", save="hard")
    assert [row[1:] for row in reported()] == [("50", "1"), ("40", "1")]
    assert cli("resume", "runs", "collector.total_frames=80")[0] == 0
    assert reported() == []
