from pathlib import Path

import pytest

from experiments import written
from shapewright.reporting.grouping import configs_of
from shapewright.reporting.runs import find_runs


def endings():
    return [(run.name, run.status, run.reason) for run in find_runs(Path("runs"))]


def groups():
    configs = configs_of(find_runs(Path("runs")))
    return [(config.label, [run.name for run in config.runs]) for config in configs]


def test_runs_are_found_at_any_depth_and_once_but_not_in_wandb_or_hidden_folders(job):
    for name in ("10", "9", "a/b/c", "9/wandb/copy", ".trash/0"):
        job(name)
    job("../elsewhere")
    Path("runs/linked").symlink_to("../elsewhere")
    Path("runs/a/loop").symlink_to("..")
    assert [name for name, _, _ in endings()] == ["9", "10", "a/b/c", "linked"]


@pytest.mark.parametrize(
    ("how", "status", "reason"),
    [
        ({}, "finished", ""),
        ({"status": None}, "finished", ""),
        (
            {"status": None, "iterations": 5},
            "unfinished",
            "killed, or still running, at 20 of 50 frames",
        ),
        ({"status": "running"}, "unfinished", "killed, or still running, at the end"),
        (
            {"status": "running", "metrics": None},
            "unfinished",
            "killed, or still running, before training began",
        ),
        ({"status": "stopped", "iterations": 5}, "stopped", "stopped at 20 of 50 frames"),
        ({"status": "failed", "error": "NaN\nin\x1b[2J"}, "failed", "NaN\nin\\x1b[2J"),
        ({"status": "failed", "error": "S204", "metrics": None}, "failed", "S204"),
        ({"iterations": 3}, "damaged", "it finished, but metrics.jsonl ends at 20 of 30 frames"),
        ({"metrics": None}, "damaged", "plan.json is missing"),
    ],
)
def test_how_a_job_ended(job, how, status, reason):
    job(0, **how)
    assert endings() == [("0", status, reason)]


@pytest.mark.parametrize(
    ("file", "content", "status", "reason"),
    [
        ("plan.json", b"", "damaged", "plan.json cannot be parsed"),
        ("plan.json", b"{}", "damaged", "plan.json is not as expected at config: Field required"),
        ("outcome.json", b"\xff\x00{", "damaged", "outcome.json cannot be parsed"),
        (
            "metrics.jsonl",
            b'[1]\n{"frames": 20}\n',
            "damaged",
            "metrics.jsonl cannot be parsed at line 1",
        ),
        (
            "metrics.jsonl",
            b'{"frames": 20}\n{"fr',
            "damaged",
            "metrics.jsonl is cut off in its last line",
        ),
        ("trace.jsonl", b"{}\n", "finished", "trace.jsonl cannot be parsed at line 1"),
    ],
)
def test_a_spoilt_file_is_named(job, file, content, status, reason):
    (job(0) / file).write_bytes(content)
    assert endings() == [("0", status, reason)]


def test_a_kill_in_the_middle_of_a_line_keeps_the_lines_before(job):
    with (job(0, status="running", iterations=9) / "metrics.jsonl").open("a") as file:
        file.write('{"frames": 30, "team/ret')
    (run,) = find_runs(Path("runs"))
    assert (run.status, run.progress) == ("unfinished", "20 frames")


def test_steps_logged_again_after_a_checkpoint_replace_the_earlier_ones(job):
    again = [{"frames": 20, "team/return": 7}, {"frames": 30, "team/return": 8}]
    job(0, metrics=[1, 2, 3, *again], iterations=3)
    (run,) = find_runs(Path("runs"))
    assert [line["team/return"] for line in run.lines] == [1, 7, 8]


def test_configs_are_named_by_the_overrides_that_differ_and_sorted_by_value(job):
    job(0, "env=kaz lr=0.001 seed=0 logger.name=a hydra.run.dir=x")
    job(1, "+lr=0.001 env=kaz seed=1 logger=none hydra/launcher=joblib", status=None)
    job(2, "env=kaz lr=3e-4 seed=0")
    job(3, "env=kaz lr=3e-4 seed=1", None, status="failed")
    job(4, "env=kaz ~lr")
    job(5, "env=kaz")
    assert groups() == [
        ("defaults", ["5"]),
        ("lr=3e-4", ["2", "3"]),
        ("lr=0.001", ["0", "1"]),
        ("lr=(removed)", ["4"]),
    ]


def test_equal_overrides_are_told_apart_by_their_configs_but_not_by_their_seeds(job):
    for seed in (0, 1):
        for width in (8, 16):
            config = {"model": {"hidden": [width]}, "env": {"args": {"seed": seed}}}
            job(
                f"{width}-{seed}", f"seed={seed}", config={**config, "logger": {"name": f"r{seed}"}}
            )
    job("refused", "seed=2", None, status="failed")
    assert groups() == [
        ("unknown config", ["refused"]),
        ("model.hidden=[8]", ["8-0", "8-1"]),
        ("model.hidden=[16]", ["16-0", "16-1"]),
    ]


def test_configs_that_differ_in_much_are_named_by_little(job):
    for name, env, size, lr in [(0, "Hill", 1, 1), (1, "Pole", 2, 1), (2, "Pole", 2, 2)]:
        job(name, config={"a": size, "b": size, "lr": lr, "env": {"id": env}})
    labels = [label for label, _ in groups()]
    assert labels == ["env.id=Hill lr=1", "env.id=Pole lr=1", "env.id=Pole lr=2"]


def test_a_seed_counts_once_however_often_it_ran(job):
    job("monday", "seed=1")
    job("tuesday", "seed=1")
    job("wednesday", "seed=1", status="failed", error="no memory")
    (config,) = configs_of(find_runs(Path("runs")))
    assert [(run.status, run.reason) for run in config.runs] == [
        ("repeated", "the same config and seed as tuesday"),
        ("finished", ""),
        ("failed", "no memory"),
    ]


@pytest.mark.parametrize("form", ["collector.total_frames={}", "collector={{total_frames:{}}}"])
def test_runs_that_were_extended_are_named_and_grouped_as_they_are_now(job, form):
    for seed, (first, now) in enumerate([(10, 30), ("3e1", 30), (40, 40)]):
        config = {"collector": {"total_frames": now}}
        job(seed, f"{form.format(first)} seed={seed}", config=config)
    assert groups() == [
        ("collector.total_frames=30", ["0", "1"]),
        ("collector.total_frames=40", ["2"]),
    ]


def test_a_key_that_only_resume_has_set_names_the_configs_too(job):
    for name, now in [("a", 20), ("b", 30)]:
        folder = job(name, f"model={name}", config={"collector": {"total_frames": now}})
        written({"collector": {"total_frames": 20}}, folder / ".hydra/config.yaml")
        written({"collector": {"total_frames": now}}, folder / "config.yaml")
    assert [label for label, _ in groups()] == [
        "model=a collector.total_frames=20",
        "model=b collector.total_frames=30",
    ]
