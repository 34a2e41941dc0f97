import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import ROOT, clock, in_a_new_process, lines, written

RUN = ROOT / "run.py"
SHORT = ["collector.num_envs=2", "collector.frames_per_batch=32", "eval.max_steps=3"]


@pytest.mark.trains
def test_a_run_prints_shapes_progress_and_a_summary_and_no_noise():
    done = in_a_new_process(RUN, "env=kaz", "agents.archers=1", *SHORT, "collector.total_frames=40")
    (folder,) = Path("outputs").glob("*/*")
    assert (done.returncode, done.stderr) == (0, "")
    note, *printed = done.stdout.splitlines()
    assert note.startswith("Training on a compiled twin")
    assert printed[0].split() == ["stage", "key", "predicted", "observed"]
    assert "[env=2, agent=1 | entity=22, feature=11]" in printed[1]
    assert [line.split()[0] for line in printed if "frames/s" in line] == ["32/64", "64/64"]
    assert f"  results: {folder.absolute()}" in printed
    assert len(printed) < 22
    assert {"plan.json", "trace.jsonl", "metrics.jsonl", "wandb"} <= {
        p.name for p in folder.iterdir()
    }
    _, last = lines(folder / "metrics.jsonl")
    assert {"frames", "seconds", "collect/fps"} <= set(last)
    seconds = sum(last[f"time/{part}"] for part in ("env", "policy", "buffer", "update"))
    assert f" {32 / seconds:,.0f} frames/s" in done.stdout


@pytest.mark.trains
def test_a_terminal_gets_a_bar_and_ctrl_c_ends_it_cleanly():
    ours, theirs = pty.openpty()
    command = [sys.executable, RUN, *SHORT, "hydra.run.dir=out"]
    options = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    # A shell's background job ignores Ctrl-C, and would pass that on.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env={**os.environ, "TERM": "xterm"}, **options) as process:
        os.close(theirs)
        shown = b""
        while b"frames/s" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"interrupted" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 130
    assert "━" in shown.decode(errors="replace")
    assert b"Traceback" not in shown
    assert lines("out/metrics.jsonl")


def test_without_the_dependencies_it_says_so_in_one_line():
    done = in_a_new_process("-S", RUN)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "scripts/run" in done.stderr


@pytest.mark.trains
def test_a_mistake_stops_the_run_before_any_folder_is_made(cli):
    status, printed = cli("agents.archer=1")
    assert status == 1
    assert "did you mean `archers`?" in printed
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chek"], "did you mean `check`"),
        (["missing.yaml"], "there is no file `missing.yaml`"),
        (["--bogus"], "unrecognized arguments"),
        (["."], "is a folder"),
        (["check", "--format", "xml"], "invalid choice"),
        (["explain", "S999"], "there is no code `S999`"),
        (["--config-dir", "nowhere"], "there is no folder `nowhere`"),
    ],
)
def test_wrong_usage_has_status_two(cli, words, message):
    status, printed = cli(*words)
    assert status == 2
    assert message in printed


@pytest.mark.trains
def test_another_runs_results_are_never_overwritten(cli):
    assert cli(written(clock()), "hydra.run.dir=out")[0] == 0
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    status, printed = cli("exp.yaml", "hydra.run.dir=out", "seed=1")
    assert status == 1
    assert "holds the results of another run" in printed
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.trains
def test_a_target_is_found_beside_the_file(cli):
    written("from toy_envs import Clock as Mine", "elsewhere/my_own_env.py")
    file = written(clock(), "elsewhere/exp.yaml")
    assert cli("run", file, "env.target=my_own_env.Mine")[0] == 0


@pytest.mark.trains
def test_hydras_own_flags_work(cli):
    status, printed = cli("--cfg", "job", "--resolve", "agents.archers=3")
    assert status == 0
    assert "num_archers: 3" in printed
    assert "logger: none, tensorboard, wandb" in cli("--help")[1]
