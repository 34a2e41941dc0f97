"""The real W&B client, offline."""

import json
import re
from pathlib import Path

import pytest
import wandb

import shapewright
from experiments import clock, in_a_new_process, lines, wandb_ids, written

pytestmark = pytest.mark.trains

KAZ = ["agents.archers=1", "collector.num_envs=2", "collector.frames_per_batch=16"]


def table_of(folder):
    (file,) = Path(folder).glob("wandb/offline-run-*/files/media/table/*.table.json")
    table = json.loads(file.read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def records_of(folder):
    (run,) = Path(folder).glob("wandb/offline-run-*")
    inspection = in_a_new_process("-m", "wandb", "leet", "inspect", "--json", run)
    assert inspection.returncode == 0, inspection.stderr
    return inspection.stdout


def test_the_shape_table_the_metrics_and_the_config_are_read_back():
    result = shapewright.run(KAZ, "collector.total_frames=48", "hydra.run.dir=out")
    table, trace = table_of("out"), lines("out/trace.jsonl")
    assert [(row["stage"], row["key"], row["observed"], row["ok"]) for row in table] == [
        (row["stage"], row["key"], str(row["observed"]), True) for row in trace
    ]
    held = next(r for r in table if (r["stage"], r["key"]) == ("buffer", "archers.observation"))
    assert held["predicted"] == held["observed"] == "[2, 8, 1, 22, 11]"
    assert held["axes"] == "[env, time, agent, entity, feature]"

    records = records_of("out")
    assert lines("out/metrics.jsonl") == list(result.metrics)
    assert len(result.metrics) == 3
    for metrics in result.metrics:
        assert str(metrics["archers/entropy"])[:12] in records
    assert "knights_archers_zombies-v11" in records


def test_a_mismatch_is_still_logged():
    with pytest.raises(shapewright.Fault, match="S502"):
        shapewright.run(KAZ, "dims.entity=23", "hydra.run.dir=out")
    (row,) = [row for row in table_of("out") if not row["ok"]]
    assert (row["predicted"], row["observed"]) == ("[2, 1, 23, 11]", "[2, 1, 22, 11]")
    assert wandb.run is None


def test_each_job_of_a_sweep_has_its_own_run(cli):
    status, printed = cli(
        "-m", "agents.archers=1,2,3", *KAZ[1:], "collector.total_frames=16", "hydra.sweep.dir=out"
    )
    assert status == 0
    assert "3 of 3 jobs finished" in printed
    assert [table_of(f"out/{job}")[0]["observed"] for job in range(3)] == [
        "[2, 1, 22, 11]",
        "[2, 2, 23, 11]",
        "[2, 3, 24, 11]",
    ]
    assert len(wandb_ids("out")) == 3
    assert all(
        f"{Path.cwd().name}/out"
        in re.findall(r'"run_?[gG]roup": ?"(.*?)"', records_of(f"out/{job}"))
        for job in (0, 2)
    )


def test_a_value_from_the_environment_reaches_the_env_and_no_file(monkeypatch):
    monkeypatch.setenv("SECRET_ENDING", "hunter2")
    config = clock(ending="${oc.env:SECRET_ENDING}", rewards=["${oc.decode:${oc.env:SECRET_PAY}}"])
    monkeypatch.setenv("SECRET_PAY", "2")
    result = shapewright.run(written(config), "logger.mode=offline", "hydra.run.dir=out")
    assert result.metrics[0]["team/return"] == 10
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


def test_a_failure_to_log_loses_no_run(monkeypatch):
    def broken(*args, **kwargs):
        raise OSError("no space left")

    monkeypatch.setattr(wandb.Run, "log", broken)
    with pytest.warns(UserWarning, match="logging to W&B failed") as warned:
        shapewright.run(
            written(clock()),
            "logger.mode=offline",
            "collector.total_frames=30",
            "hydra.run.dir=out",
        )
    assert len([each for each in warned if "S508" in str(each.message)]) == 1
    assert len(lines("out/metrics.jsonl")) == 3


def test_online_mode_that_cannot_start_goes_on_offline(server, monkeypatch):
    modes, start = [], wandb.init

    def refusing_to_go_online(*, mode, **options):
        modes.append(mode)
        if mode == "online":
            raise wandb.errors.UsageError("No API key configured")
        return start(mode=mode, **options)

    monkeypatch.setattr(wandb, "init", refusing_to_go_online)
    with pytest.warns(UserWarning, match="logged offline"):
        shapewright.run(written(clock()), "logger.mode=online", "hydra.run.dir=out")
    assert modes == ["online", "offline"]
    assert table_of("out")
