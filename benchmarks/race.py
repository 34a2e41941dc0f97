"""Seconds from a process's start to a training return of 0.9 on VMAS navigation, with MAPPO.

The return is the mean over the episodes that ended in the last 100 steps of every env, which is
one of BenchMARL's batches. A shorter window would hold only the episodes that went well.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median

from _pairs import lines_of, running

import shapewright

_GOAL, _HORIZON, _SEEDS = 0.9, 100, (0, 1, 2)
_OURS = ("env=navigation", "algorithm=mappo")
_BENCHMARL = (
    *(str(Path(__file__).parents[1] / ".venv-benchmarl/bin/python"), "-m", "benchmarl.run"),
    *("algorithm=mappo", "task=vmas/navigation", "task.n_agents=3", "task.max_steps=100"),
    *("task.shared_rew=false", "experiment.on_policy_n_envs_per_worker=60"),
    *("experiment.on_policy_collected_frames_per_batch=6000", "experiment.lr=3e-4"),
    *("experiment.on_policy_n_minibatch_iters=10", "experiment.on_policy_minibatch_size=400"),
    *("experiment.loggers=[csv]", "experiment.render=false", "experiment.evaluation=false"),
    "experiment.max_n_frames=600000",
)


def _until(
    has_arrived: Callable[[], bool], process: subprocess.Popen[bytes], start: float
) -> float:
    while not has_arrived():
        if process.poll() is not None:
            raise RuntimeError(
                f"{process.args!r} ended with status {process.returncode} before {_GOAL}"
            )
        time.sleep(0.1)
    return time.perf_counter() - start


def _ours(seed: int, overrides: list[str]) -> float:
    plan = shapewright.check(*_OURS, overrides).plan
    assert plan is not None
    window = -(-_HORIZON * plan.envs // plan.frames_per_batch)

    def has_arrived() -> bool:
        recent = lines_of(metrics)[-window:]
        ended = [each for each in recent if "agents/return" in each]
        returns, counts = (
            [each[k] for each in ended] for k in ("agents/return", "collect/episodes")
        )
        return len(recent) == window and fmean(returns, counts) >= _GOAL

    start = time.perf_counter()
    with running(*_OURS, f"seed={seed}", *overrides) as (process, metrics):
        return _until(has_arrived, process, start)


def _benchmarl(seed: int, threads: int) -> float:
    def has_arrived() -> bool:
        logs = Path(folder).rglob("collection_agents_reward_episode_reward_mean.csv")
        lines = [line for log in logs for line in log.read_text().split("\n")[:-1]]
        return any(float(line.split(",")[1]) >= _GOAL for line in lines)

    command, variables = (
        [*_BENCHMARL, f"seed={seed}"],
        {**os.environ, "OMP_NUM_THREADS": str(threads)},
    )
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdout=log, stderr=log
        ) as process:
            try:
                return _until(has_arrived, process, start)
            finally:
                process.kill()


def main() -> int:
    runners = {"Shapewright": partial(_ours, overrides=sys.argv[1:])}
    runners |= {f"BenchMARL, threads={n}": partial(_benchmarl, threads=n) for n in (1, 2)}
    rounds = [{name: run(seed) for name, run in runners.items()} for seed in _SEEDS]
    for name in runners:
        print(f"{name}: {', '.join(f'{each[name]:.1f}' for each in rounds)} s")
    ours, *theirs = (median(each[name] for each in rounds) for name in runners)
    print(f"{min(theirs) / ours:.2f} times sooner; the target is 3")
    return int(min(theirs) / ours < 3)


if __name__ == "__main__":
    sys.exit(main())
