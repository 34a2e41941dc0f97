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
from _pairs import ROUNDS, middle, report

import shapewright
from shapewright.runs.importing import runtime_imported
from shapewright.tracking import Sink

_STEPS, _EPISODE = {"small": 10**5, "large": 10**6}, 200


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


def _load(folder: str, name: str) -> dict[str, float]:
    path, steps = Path(folder, f"{name}.json"), _STEPS[name]
    with runtime_imported():
        from shapewright.learning.trainer import Trainer
    words = ["env=cartpole", "algorithm=bc", f"dataset.path={path}", "eval.episodes=0"]
    plan = shapewright.check(words, f"buffer.capacity={steps}").plan
    assert plan is not None
    before, start = _peak(), time.perf_counter()
    with Trainer(plan, Sink()) as run:
        assert len(run.source.buffers[0]) == steps
        seconds = time.perf_counter() - start
        sizes = {
            "memory": _peak() - before,
            "buffer": run.source.buffers[0].bytes,
            "file": path.stat().st_size,
        }
    return {f"{name} s": seconds} | {f"{name} {k} MiB": n / 2**20 for k, n in sizes.items()}


def _in_new_process(folder: str, name: str) -> dict[str, float]:
    with multiprocessing.Pool(1) as pool:
        return pool.apply(_load, (folder, name))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        for name, steps in _STEPS.items():
            _write(Path(folder, f"{name}.json"), steps)
        rounds = [
            _in_new_process(folder, "small") | _in_new_process(folder, "large")
            for _ in range(ROUNDS)
        ]
    print(", ".join(f"{name}: {middle(rounds, name):.1f}" for name in rounds[0]))
    results = [
        report(f"{unit}, large / small", rounds, f"large {unit}", f"small {unit}", most=11)
        for unit in ("s", "memory MiB")
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
