"""The fallbacks for macOS and Windows, on a Linux that hides what those systems lack."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import shapewright
from experiments import ROOT, clock, in_a_new_process, written
from other_systems import as_on
from processes import wait_until
from shapewright import linux

ON_WINDOWS = """
import shapewright
assert shapewright.check("exp.yaml").ok
run = shapewright.run("exp.yaml", "collector.total_frames=2000", "collector.frames_per_batch=1000")
shapewright.resume(run.folder, "collector.total_frames=3000")
(job,) = shapewright.study("study.yaml", out="s").jobs
print(shapewright.evaluate(run.folder, episodes=1)["frames"], job.status)
for words in ("collector.workers=2", "distributed.processes=2", "buffer.storage=disk"):
    try:
        shapewright.run("exp.yaml", words)
    except shapewright.Fault as fault:
        print(fault.diagnostics[0].message)
try:
    shapewright.study("study.yaml", "hydra/launcher=joblib", out="t")
except shapewright.Fault as fault:
    print(fault.diagnostics[0].message)
"""


@pytest.mark.trains
def test_windows_checks_and_trains_in_one_process_and_refuses_the_rest():
    written(clock())
    written(
        clock() | {"study": {"tasks": {"T": {}}, "methods": {"M": {}}, "seeds": [0]}}, "study.yaml"
    )
    process = in_a_new_process("-c", ON_WINDOWS, env=as_on("windows"))
    features = ("env workers", "several processes", "buffers on disk", "parallel jobs")
    refusals = [f"{feature} need Linux or macOS" for feature in features]
    assert process.stdout.splitlines() == ["3000 finished", *refusals], process.stderr


@pytest.mark.trains
def test_on_macos_a_hanging_worker_ends_with_its_killed_parent():
    config = clock(fails_at=3, how="hangs")
    config["env"]["target"] = "toy_envs.Fragile"
    command = [sys.executable, ROOT / "run.py", written(config), "collector.workers=2"]
    with subprocess.Popen(command, env=os.environ | as_on("macos")) as parent:
        try:
            wait_until(lambda: len(list(Path().glob("hung-*"))) == 2)
            children = psutil.Process(parent.pid).children(recursive=True)
            assert [child.name() for child in children].count("sh") == 2
        finally:
            parent.kill()

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    try:
        wait_until(lambda: not any(map(is_alive, children)))
    finally:
        for child in filter(is_alive, children):
            child.kill()


def test_dir_and_help_show_the_interface():
    import pydoc

    assert dir(shapewright) == sorted(shapewright.__all__)
    assert "Checks and trains one config" in pydoc.render_doc(shapewright)


def test_the_tightest_limit_of_a_cgroup_and_those_above_it_counts(monkeypatch):
    monkeypatch.setattr(linux, "_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(linux, "_OWN_CGROUP", Path(written("0::/slurm/job/step\n", "own")))
    assert (linux.cgroup_memory(), linux.cgroup_cores()) == (None, None)
    limits = {"slurm": (900, 800), "slurm/job": (500, 150), "slurm/job/step": ("max", "max")}
    for group, (memory, quota) in limits.items():
        written(f"{memory}\n", f"cgroup/{group}/memory.max")
        written(f"{quota} 100\n", f"cgroup/{group}/cpu.max")
    assert (linux.cgroup_memory(), linux.cgroup_cores()) == (500, 2)
