"""IPPO on `simple_spread` at JaxMARL's settings, beside JaxMARL, both kept to one core.

Each is timed from its process's start to a million frames. Frames a second leave out the first
iterations, in which both compile. Shapewright logs to W&B and saves checkpoints as usual.
"""

import subprocess
import sys
import time
from pathlib import Path

from _pairs import lines_of, middle, report, running
from _release import empty_cache, use_one_core

_ITERATIONS, _WARM_UP, _FRAMES, _ROUNDS = 489, 9, 2048, 3
SETTINGS = (
    *("env=simple_spread", "env.compiled=true", "~specs.state", "eval.episodes=0"),
    "algorithm={lr:2.5e-4,anneal_lr:true,epochs:4,gamma:0.99,value_clip:0.2,critic_coeff:0.25}",
    *("algorithm.share_trunk=false", "buffer.batch_size=512"),
    f"collector={{num_envs:16,frames_per_batch:{_FRAMES},total_frames:{_ITERATIONS * _FRAMES}}}",
)
_HERE = Path(__file__).parent


def _figures(name: str, warm: float, end: float, episode_return: float) -> dict[str, float]:
    speed = (_ITERATIONS - _WARM_UP) * _FRAMES / (end - warm)
    return {f"{name} frames/s": speed, f"{name} s": end, f"{name} return": episode_return}


def _ours(name: str, variables: dict[str, str]) -> dict[str, float]:
    start = time.perf_counter()
    with running(*SETTINGS, "model={type:mlp,activation:tanh}", env=variables) as (process, file):
        while process.poll() is None and not lines_of(file):
            time.sleep(0.01)
        # The run's own clock starts after Python's, so the first line tells their difference.
        offset = time.perf_counter() - start - lines_of(file)[0]["seconds"]
        process.wait()
        lines = lines_of(file)
    warm, end = (lines[count - 1]["seconds"] + offset for count in (_WARM_UP, _ITERATIONS))
    return _figures(name, warm, end, lines[-1]["agents/return"])


def _round() -> dict[str, float]:
    with empty_cache() as variables:
        figures = _ours("empty cache", variables) | _ours("Shapewright", variables)
    if figures["empty cache return"] != figures["Shapewright return"]:
        raise RuntimeError("one seed gave different returns with an empty cache and a warm one")
    return figures | _figures("JaxMARL", *jaxmarl_seconds("spread", _WARM_UP, _ITERATIONS))


def jaxmarl_seconds(task: str, warm_up: int, iterations: int) -> tuple[float, float, float]:
    """Returns the seconds to the end of the warm-up and of the run, and the last return."""
    counts, start = [str(warm_up), str(iterations - warm_up)], time.perf_counter()
    command = [sys.executable, str(_HERE / "_jaxmarl_ippo.py"), task, *counts]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        (warm, _), (end, last) = (
            (time.perf_counter() - start, line)
            for line in process.stdout or ()
            if line.startswith("return")
        )
    return warm, end, float(last.split()[1])


if __name__ == "__main__":
    use_one_core()
    rounds = [_round() for _ in range(int(next(iter(sys.argv[1:]), _ROUNDS)))]
    print(*(f"  {name}: {middle(rounds, name):,.1f}" for name in rounds[0]), sep="\n")
    results = [
        report("frames a second", rounds, "Shapewright frames/s", "JaxMARL frames/s", least=1.1),
        report("seconds to a million frames", rounds, "Shapewright s", "JaxMARL s", most=0.7),
        report("the same with an empty cache", rounds, "empty cache s", "JaxMARL s", most=1.5),
    ]
    sys.exit(not all(results))
