"""Frames a second on twins, and a short run's seconds, beside the released main on one core.

The frames a second are those of the median iteration in a run's second half, with `compile=true`.
"""

import sys
import time
from argparse import ArgumentParser
from itertools import pairwise
from pathlib import Path
from statistics import median

from _pairs import lines_of, middle, report, running
from _release import empty_cache, released, use_one_core
from against_jaxmarl import SETTINGS

_TWIN = ("env=simple_spread", "env.compiled=true", "~tuned", "eval.episodes=0")
_CONTINUOUS = (
    *(*_TWIN, "env.args.continuous_actions=true", "~specs.agents.action"),
    "specs.agents.action={kind:continuous,shape:[5],low:0,high:1}",
)
_RUNS = {
    "module": (3, (*SETTINGS, "model={type:module,target:_mlp.Mlp}")),
    "mappo_gru": (2.5, (*_TWIN, "algorithm=mappo", "model=gru")),
    "qmix": (2.5, (*_TWIN, "algorithm=qmix", "algorithm.warmup_frames=0")),
    "masac": (2.5, (*_TWIN, "algorithm=masac", "algorithm.warmup_frames=0")),
    "maddpg": (2.5, (*_CONTINUOUS, "algorithm=maddpg", "algorithm.warmup_frames=0")),
}
"""Each comparison's target, and its overrides."""
_FRAMES = 24576


def _frames_a_second(*words: str, variables: dict[str, str] | None = None) -> float:
    length = f"collector.total_frames={_FRAMES}"
    with running(*words, length, env=variables, cwd=Path(__file__).parent) as (process, metrics):
        process.wait()
        lines = lines_of(metrics)
    pairs = list(pairwise(lines[len(lines) // 2 :]))
    return median((b["frames"] - a["frames"]) / (b["seconds"] - a["seconds"]) for a, b in pairs)


def _short_run_seconds(variables: dict[str, str]) -> float:
    start = time.perf_counter()
    with running("env=cartpole", env=variables) as (process, _):
        if process.wait():
            raise RuntimeError(f"{process.args!r} ended with status {process.returncode}")
    return time.perf_counter() - start


def _compare(name: str, count: int, release: dict[str, str]) -> bool:
    rounds = []
    for _ in range(count):
        if name == "short":
            with empty_cache() as variables:
                ours, theirs = _short_run_seconds(variables), _short_run_seconds(release)
        else:
            ours = _frames_a_second(*_RUNS[name][1], "compile=true")
            theirs = _frames_a_second(*_RUNS[name][1], variables=release)
        rounds.append({"today": ours, "released": theirs})
    print(name, *(f"  {side}: {middle(rounds, side):,.1f}" for side in rounds[0]), sep="\n")
    if name == "short":
        return report("seconds / the release's", rounds, "today", "released", most=1)
    return report("frames a second / the release's", rounds, "today", "released", _RUNS[name][0])


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*_RUNS, "short"])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    use_one_core()
    with released() as environment:
        results = [_compare(name, given.rounds, environment) for name in given.names]
    sys.exit(not all(results))
