"""No command removes or replaces a file that it did not write."""

import random
import shutil
from pathlib import Path

import pytest
import torch

import shapewright
from experiments import contents, lines, written
from projects import project
from shapewright import Fault

pytestmark = pytest.mark.trains
KEEPS_ALL = ["checkpoint={best:true,every:8}", "logger=tensorboard", "init.run=source"]
NAMES = [
    *("outcome.json", "config.yaml", "plan.json", "metrics.jsonl", "trace.jsonl", "error.txt"),
    *("provenance.json", "init.txt", "code/net.py", "code-until-16/net.py", ".lock", ".stop"),
    *(".hydra/config.yaml", "sweep.json", "multirun.yaml", "0/output.log", "0/config.yaml"),
    *(f"checkpoints/{name}.pt" for name in ("best", "best-8", "pretrained", "7", f"{0:09}")),
    *(f"checkpoints/{frames:09}.{end}" for frames in (8, 24) for end in ("pt", "damaged")),
    *("checkpoints/.best.pt.partial", "borrowed/init-0123456789ab.pt", "video.gif"),
    *("tensorboard/events.out.tfevents.1.mine", "policy.pt2", "dataset.json", "matches.csv"),
    *("report.html", "scores.csv", "scores.tex", "curves.png", "summary.csv", "matches.png"),
]
NEW = [
    ["exp.yaml", *KEEPS_ALL, "hydra.run.dir=out"],
    ["-m", "exp.yaml", "seed=0,1", "hydra.sweep.dir=out"],
]
LATER = [
    ["resume", "out", "collector.total_frames=40", "code=current", "eval.episodes=3"],
    ["eval", "out", "--video"],
    ["export", "out", "--out", "out/policy.pt2"],
    ["record", "out", "--episodes", "1"],
    ["match", "out", "random", "--episodes", "1", "--snapshots", "2"],
    ["report", "out"],
]


def plant(names):
    """Writes a foreign file under each name that is free. Returns their contents."""
    free = [path for name in names if not (path := Path("out", name)).exists()]
    return {written(f"mine: {path}".encode(), path): path.read_bytes() for path in free}


@pytest.fixture
def _with_a_source():
    shapewright.run(project(), "hydra.run.dir=source")


@pytest.mark.usefixtures("_with_a_source")
def test_a_new_run_or_sweep_changes_no_file_of_any_name_that_it_also_uses(cli):
    statuses = set()
    for name in NAMES:
        planted = plant([name])
        status, printed = cli(*NEW[name in ("multirun.yaml", ".stop") or name.startswith("0/")])
        assert {path: path.read_bytes() for path in planted} == planted
        assert status == 0 or "error[S507]" in printed
        statuses.add(status)
        shutil.rmtree("out")
    assert statuses == {0, 1}


@pytest.mark.usefixtures("_with_a_source", "without_figures")
@pytest.mark.parametrize("seed", range(4))
def test_no_command_changes_a_foreign_file_in_a_runs_folder(cli, seed):
    rng = random.Random(seed)
    assert cli(*NEW[0], "collector.total_frames=16")[0] == 0
    names = [name for name in NAMES if name not in ("sweep.json", "0/config.yaml")]
    planted = plant(rng.sample(names, len(names) // (seed + 1)))
    results = [cli(*command) for command in rng.sample([*LATER, *NEW], len(LATER) + len(NEW))]
    assert {path: path.read_bytes() for path in planted} == planted
    assert all(status == 0 or "error[S507]" in printed for status, printed in results)
    assert sum(status == 0 for status, _ in results) >= 2
    assert not list(Path().rglob(".shapewright-*.partial"))


def test_a_users_own_checkpoint_is_neither_pruned_nor_taken_for_the_best():
    shapewright.run(project(), "hydra.run.dir=out", "checkpoint.every=8")
    torch.save({"weights": torch.ones(1)}, mine := Path(f"out/checkpoints/{1:09}.pt"))
    shutil.copy(f"out/checkpoints/{8:09}.pt", "out/checkpoints/best.pt")
    with pytest.raises(Fault, match=r"best\.pt` already exists"):
        shapewright.resume("out", "collector.total_frames=32", "checkpoint.best=true")
    shapewright.resume("out", "collector.total_frames=32")
    kept = [mine.name, f"{24:09}.pt", f"{32:09}.pt", "best.pt"]
    assert sorted(path.name for path in mine.parent.iterdir()) == kept


def test_a_run_that_failed_at_its_start_can_be_started_again_in_its_folder():
    file = project(layers="def answer(cue):\n    raise ValueError\n")
    with pytest.raises(Fault):
        shapewright.run(file, "hydra.run.dir=out")
    assert Path("out/error.txt").exists()
    assert shapewright.run(project(), "hydra.run.dir=out").score == 4
    assert {"error.txt", "code-until-0"}.isdisjoint(path.name for path in Path("out").iterdir())


def test_a_users_folder_called_code_stays_in_a_run_without_a_copy():
    few = "collector={num_envs:1,frames_per_batch:8,total_frames:8}"
    shapewright.run("env=cartpole", "logger=none", few, "hydra.run.dir=out")
    mine = written("print()", "out/code/analysis.py")
    shapewright.resume("out", "collector.total_frames=16", "code=current")
    assert mine.exists()


def test_another_match_gets_another_file_and_a_repeat_replaces_its_own():
    shapewright.run(project(), "hydra.run.dir=out")
    rivals = ("random", "cues.wrong", "random")
    files = [shapewright.match("out", rival, episodes=1).file.name for rival in rivals]
    assert files == ["matches.csv", "matches-2.csv", "matches.csv"]
    with pytest.raises(Fault, match="already exists"):
        shapewright.match("out", "cues.right", out="out/matches.csv")
    with pytest.raises(Fault, match="too long"):
        shapewright.match("out", "random", out=f"{'x' * 300}.csv")


def test_a_run_that_starts_over_keeps_the_metrics_that_it_had():
    stop = {"callback": lambda metrics: metrics["frames"] == 16}
    shapewright.run(project(), "hydra.run.dir=out", "collector.total_frames=24", **stop)
    before = lines("out/metrics.jsonl")
    shutil.rmtree("out/checkpoints")
    with pytest.warns(UserWarning, match="starts over"):
        shapewright.resume("out")
    assert lines("out/metrics-until-16.jsonl") == before


def test_a_checkpoint_does_not_grow_with_the_metrics_and_still_restores_them():
    config = ["hydra.run.dir=out", "checkpoint={every:8,keep:50}", "collector.total_frames=160"]
    first = shapewright.run(project(), *config)
    sizes = [len(content) for _, content in sorted(contents("out/checkpoints").items())]
    assert max(sizes) - min(sizes) < 500  # a line of metrics has more bytes than this
    for lost in ("metrics.jsonl", ".shapewright/history.jsonl"):
        Path("out", lost).unlink()
        frames = first.metrics[-1]["frames"] + 8
        resumed = shapewright.resume("out", f"collector.total_frames={frames}")
        assert resumed.metrics[:-1] == first.metrics
        first = resumed
