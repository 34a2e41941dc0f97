"""What `scripts/try-torchrun` runs: too slow for CI, and it needs a network of its own."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import psutil

from experiments import lines

NAVIGATION = ["env=navigation", "algorithm=mappo", "logger=none"]
BATCH, INTERVAL, KILLS = 256, 1024, 10


def torchrun(options, words):
    command = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", *options]
    return subprocess.Popen([sys.executable, *command, "-m", "shapewright", *words])


def two_nodes_learn_as_one_process():
    words = [*NAVIGATION, "hydra.run.dir=two"]
    nodes = [torchrun(["--nnodes=2", f"--node-rank={n}"], words) for n in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    subprocess.run([sys.executable, "-m", "shapewright", *words, "hydra.run.dir=one"], check=True)
    assert json.loads(Path("two/plan.json").read_text())["distributed"]["processes"] == 2
    one, two = (lines(f"{name}/metrics.jsonl")[-1]["eval/agents/return"] for name in ("one", "two"))
    assert two > one - 0.1 > 0.7, (one, two)
    return f"two nodes score {two:.2f}, and one process {one:.2f}"


def logged():
    """Returns the whole lines of metrics."""
    path = Path("killed/metrics.jsonl")
    return path.read_text().split("\n")[:-1] if path.exists() else []


def a_kill_loses_one_interval_at_most():
    words = [
        *["env=cartpole", "algorithm=iql", "logger=none", "hydra.run.dir=killed"],
        f"collector={{num_envs:4,frames_per_batch:{BATCH},total_frames:1e9,workers:0}}",
        *["buffer.capacity=10000", "algorithm.updates=4", f"checkpoint.every={INTERVAL}"],
    ]
    agent = torchrun(["--nproc-per-node=2", f"--max-restarts={KILLS}"], words)
    before, lost = [], []
    for kill in range(KILLS + 1):
        while len(logged()) <= len(before):
            assert agent.poll() is None
            time.sleep(0.1)
        kept = sum(old == new for old, new in zip(before, logged(), strict=False))
        lost += [BATCH * (len(before) - kept)] * bool(kill)  # a line made anew has other `seconds`
        if kill < KILLS:
            time.sleep(random.uniform(0, 3))
            both = psutil.Process(agent.pid).children()
            next(each for each in both if each.environ()["RANK"] == str(kill % 2)).kill()
            assert not psutil.wait_procs(both, timeout=60)[1]
            before = logged()
    agent.terminate()
    agent.wait()
    frames = [json.loads(line)["frames"] for line in logged()]
    assert frames == list(range(BATCH, frames[-1] + 1, BATCH))
    assert max(lost) <= INTERVAL, lost
    return f"with a checkpoint every {INTERVAL} frames, the kills lost {lost}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        print(a_kill_loses_one_interval_at_most(), two_nodes_learn_as_one_process(), sep="\n")
