"""Time and memory to load a million steps from JSON into the buffer, beside a hundred thousand.

Memory is the peak beyond that of the process after its imports.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import shapewright
from shapewright.api.job import runtime_imported
from shapewright.tracking import Sink

_SIZES, _EPISODE = (10**5, 10**6), 200


def _write(path: Path, steps: int) -> None:
    chance = np.random.default_rng(0)
    with path.open("w") as file:
        for episode in range(steps // _EPISODE):
            seen = chance.normal(size=(_EPISODE + 1, 4)).tolist()
            line = {
                "type": "SampleBatch",
                "obs": seen[:-1],
                "new_obs": seen[1:],
                "actions": chance.integers(2, size=_EPISODE).tolist(),
                "rewards": [1.0] * _EPISODE,
                "dones": [False] * (_EPISODE - 1) + [True],
                "eps_id": [episode] * _EPISODE,
            }
            print(json.dumps(line), file=file)


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _load(path: Path, steps: int) -> tuple[float, int, int]:
    with runtime_imported():
        from shapewright.runtime.training import Training
    words = ["env=cartpole", "algorithm=bc", f"dataset.path={path}", "eval.episodes=0"]
    plan = shapewright.check(words, f"buffer.capacity={steps}").plan
    assert plan is not None
    before, start = _peak(), time.perf_counter()
    with Training(plan, Sink()) as run:
        assert len(run.buffers[0]) == steps
        return time.perf_counter() - start, _peak() - before, run.buffers[0].bytes


def main() -> int:
    found = []
    for steps in _SIZES:
        with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1) as pool:
            _write(path := Path(folder, "data.json"), steps)
            found.append(pool.apply(_load, (path, steps)))
            seconds, *sizes = *found[-1], path.stat().st_size
        memory, buffer, file = (f"{size / 2**20:.0f} MiB" for size in sizes)
        print(f"{steps:,} steps: {seconds:.1f} s, {memory}; the buffer {buffer}, the file {file}")
    return int(any(large > 11 * small for small, large in zip(*found, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
