"""One run on 1, 2 and 4 processes, and a model of its cost on 8 and 64."""

import tempfile
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch.distributed as dist
from _pairs import ROUNDS, report
from torch import Tensor

import shapewright
from shapewright import machine
from shapewright.backend import collectives

LATENCY, BANDWIDTH = 50e-6, 1.25e9
"""What the model assumes of a network: seconds for a message, and bytes a second."""


class Workload(NamedTuple):
    words: list[str]
    envs: int
    steps: int
    rows: int
    targets: dict[int, float]
    """The least speed-up, by the number of processes."""


SLOW, TARGETS = str(Path(__file__).with_name("_slow.yaml")), {2: 1.8, 4: 3.2}
WORKLOADS = {
    "an env that waits 5 ms a step, with DD-PPO's 2 epochs of 2 minibatches": Workload(
        [SLOW, "algorithm.epochs=2"], 64, 16, 512, TARGETS
    ),
    "the same with 4 epochs of 4": Workload([SLOW], 64, 16, 256, TARGETS),
    "MAPPO on navigation": Workload(["env=navigation", "algorithm=mappo"], 512, 32, 4096, {2: 1}),
}


def iterations(own: Workload, processes: int, share: int = 1) -> tuple[list[float], Counter[str]]:
    """Returns the seconds of each iteration but the first, and what the leader sends in one."""
    frames, sent, totals = own.envs * own.steps // share, Counter[str](), []
    in_place = collectives._in_place

    def counted(call: Callable[..., Any], tensor: Tensor) -> None:
        if getattr(call, "func", call) in (dist.send, dist.recv):
            sent.update(direct=1)
        else:
            sent.update(joint=1, bytes=tensor.nbytes)
        in_place(call, tensor)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(collectives, "_in_place", counted),
        machine.environment(SHAPEWRIGHT_CORES=str(processes)),
    ):
        metrics = shapewright.run(
            *own.words,
            f"collector={{num_envs:{own.envs // share},frames_per_batch:{frames},workers:0}}",
            f"collector.total_frames={(ROUNDS + 1) * frames}",
            f"buffer.batch_size={own.rows // share}",
            f"distributed.processes={processes}",
            *f"eval.episodes=0 logger=none device=cpu hydra.run.dir={folder}".split(),
            callback=lambda _: totals.append(sent.copy()),
        ).metrics
    return [b["seconds"] - a["seconds"] for a, b in pairwise(metrics)], totals[-1] - totals[-2]


def modelled(sent: Counter[str], processes: int) -> float:
    """Returns the seconds of an iteration's messages. A joint call goes twice round a ring."""
    messages = (processes - 1) * (2 * sent["joint"] + sent["direct"])
    return messages * LATENCY + 2 * sent["bytes"] / BANDWIDTH


def compare(name: str, own: Workload) -> bool:
    runs = {str(size): iterations(own, size) for size in (1, *own.targets)}
    rounds = [{size: run[0][n] for size, run in runs.items()} for n in range(ROUNDS)]
    alone, sent = median(runs["1"][0]), runs["2"][1]
    print(f"{name}: {', '.join(f'{median(r[0]):.2f} s on {n}' for n, r in runs.items())}")
    met = [report(f"{n} processes", rounds, "1", str(n), least) for n, least in own.targets.items()]
    print(f"  an iteration of two sends {dict(sent)}")
    for size in (8, 64):
        work, talk = median(iterations(own, 1, share=size)[0]), modelled(sent, size)
        speed = f"{alone / (work + talk):.1f} times as fast"
        print(f"  a model of {size}: a share takes {work:.3f} s, messages {talk:.3f} s; {speed}")
    return all(met)


if __name__ == "__main__":
    verdicts = [compare(name, own) for name, own in WORKLOADS.items()]
    raise SystemExit(not all(verdicts))
