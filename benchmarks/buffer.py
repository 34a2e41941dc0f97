"""ShapeSafeBuffer beside TorchRL's TensorDictReplayBuffer, on real KAZ batches."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from statistics import median
from typing import Any, cast

import torch
from tensordict import TensorDictBase

import shapewright
from shapewright.runs.importing import runtime_imported
from shapewright.shapes.batches import with_next
from shapewright.shapes.keys import nested
from shapewright.tracking import Sink

with runtime_imported():
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

    from shapewright.learning.sources import OnlineSource
    from shapewright.learning.trainer import Trainer

_FRAMES, _ROWS, _ROUNDS = 100_000, 256, 5


def _microseconds(calls: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The median of interleaved rounds."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            rounds[name].append((time.perf_counter() - start) / repeats * 1e6)
    return {name: median(each) for name, each in rounds.items()}


def _filled(buffer: Any, batches: list[TensorDictBase], frames: int) -> Any:
    for batch in islice(cycle(batches), frames // batches[0].numel() + 1):
        buffer.extend(batch)
    return buffer


def main() -> int:
    torch.set_num_threads(1)
    plan = shapewright.check("env=kaz", "algorithm=iql", "collector.total_frames=16384").plan
    assert plan is not None
    specs = with_next(plan.buffers[0].specs)
    with Trainer(plan, Sink()) as run:
        keys = [*map(nested, specs)]
        batches = [
            cast(OnlineSource, run.source).collector.collect().select(*keys)
            for _ in range(plan.iterations)
        ]

    def ours(frames: int, **options: Any) -> Any:
        buffer = shapewright.ShapeSafeBuffer(specs, capacity=frames, batch_size=_ROWS, **options)
        return _filled(buffer, batches, frames)

    stock = TensorDictReplayBuffer(storage=LazyTensorStorage(_FRAMES), batch_size=_ROWS)
    _filled(stock, [batch.reshape(-1) for batch in batches], _FRAMES)
    small = ours(_FRAMES)
    stock_bytes = stock[:].exclude("index").bytes()
    times = _microseconds({"stock": stock.sample, "ours": small.sample}, 500)
    memory, speed = small.bytes / stock_bytes, times["stock"] / times["ours"]
    print(f"MiB: {small.bytes / 2**20:.0f}, stock {stock_bytes / 2**20:.0f}: {memory:.2f}")
    print(f"a sample: {times['ours']:.0f} us, stock {times['stock']:.0f}: {speed:.2f} x as fast")
    del stock, small

    samplers: dict[str, dict[str, Any]] = {
        "uniform": {},
        "prioritized": {"sampler": "prioritized"},
        "slices of 16": {"sampler": "slice", "slice_len": 16},
        "3-step": {"n_step": 3, "gamma": 0.99},
    }
    for name, options in samplers.items():
        sized = {"1x": ours(_FRAMES, **options), "10x": ours(10 * _FRAMES, **options)}
        samples = _microseconds({size: each.sample for size, each in sized.items()}, 200)
        writes = _microseconds(
            {size: partial(each.extend, batches[0]) for size, each in sized.items()}, 10
        )
        print(
            f"{name}: a sample {samples['1x']:.0f} us, at 10x capacity {samples['10x']:.0f};"
            f" a write {writes['1x']:.0f} us, and {writes['10x']:.0f}"
        )
        del sized
    return int(memory > 0.6 or speed < 1.5)


if __name__ == "__main__":
    sys.exit(main())
