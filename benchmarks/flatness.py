"""Time per frame and memory of a run with ten times the frames, beside the short run.

The short run fills the buffer. Memory is the peak of the sum over the run's processes.
"""

import sys

from _pairs import ROUNDS, lines_of, middle, peak_mib, report, running

_SETTING = (
    *("env=simple_spread", "algorithm=iql", "algorithm={warmup_frames:0,updates:8}"),
    *("collector={frames_per_batch:512,workers:2}", "buffer.capacity=2048", "eval.episodes=0"),
    "env.compiled=false",
)
_FRAMES = {"short": 4096, "long": 40960}


def _measured(name: str) -> dict[str, float]:
    with running(*_SETTING, f"collector.total_frames={_FRAMES[name]}") as (process, metrics):
        peak = peak_mib(process)
        first, *_, last = lines_of(metrics)
    assert last["frames"] == _FRAMES[name]
    each = (last["seconds"] - first["seconds"]) / (last["frames"] - first["frames"])
    return {f"{name} us": each * 1e6, f"{name} MiB": peak}


if __name__ == "__main__":
    rounds = [_measured("short") | _measured("long") for _ in range(ROUNDS)]
    print(", ".join(f"{name}: {middle(rounds, name):.0f}" for name in rounds[0]))
    results = [
        report("time per frame, long / short", rounds, "long us", "short us", most=1.1),
        report("memory, long / short", rounds, "long MiB", "short MiB", most=1.05),
    ]
    sys.exit(not all(results))
