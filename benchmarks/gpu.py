"""Trains every algorithm family on the CPU and on CUDA, eager and compiled, and compares the runs.

A GPU has other random numbers than the CPU, so their runs must agree in their scores. One GPU
checkpoint must also play the same episodes on both devices, and go on training on the CPU.
"""

import sys
import tempfile
import traceback
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import torch
from _cues import AGENTS, CUES, LENGTH

import shapewright
from shapewright.cli import main as command
from shapewright.runs.result import Result

_ENVS, _FRAMES, _TOLERANCE = 64, 512, 0.15 * LENGTH
_REPLAY = "algorithm.updates=16 algorithm.warmup_frames=0"
_DATA = "dataset={path:data.npz,updates:320,log_every:16}"
FAMILIES = {
    "ippo": "algorithm=ippo",
    "mappo with a GRU": "algorithm=mappo model=gru buffer.slice_len=8",
    "happo": "algorithm=happo",
    "mat": "algorithm=mat algorithm.lr=1e-3",
    "qmix": f"algorithm=qmix {_REPLAY} buffer.sampler=prioritized",
    "qplex": f"algorithm=qplex {_REPLAY}",
    "pqn": "algorithm=pqn",
    "masac": f"algorithm=masac {_REPLAY}",
    "continuous maddpg": f"algorithm=maddpg {_REPLAY}",
    "continuous facmac": f"algorithm=facmac algorithm.mixer=vdn {_REPLAY} algorithm.updates=48",
    "crr": f"algorithm=crr {_DATA}",
    "cql": f"algorithm=cql {_DATA}",
}


def _config(*, is_continuous: bool, iterations: int) -> dict[str, Any]:
    box = {"kind": "continuous", "shape": [1], "low": -1, "high": 1}
    action = box if is_continuous else {"kind": "categorical", "n": CUES}
    frames = {"frames_per_batch": _FRAMES, "total_frames": iterations * _FRAMES}
    return {
        "agents": {"team": AGENTS},
        "env": {"library": "arrays", "target": "_cues.Cues"},
        "specs": {
            "team": {"observation": {"kind": "continuous", "shape": [CUES]}, "action": action}
        },
        "collector": {"num_envs": _ENVS, **frames},
        "logger": {"mode": "disabled"},
    }


def _speed(result: Result) -> str:
    """Returns the iterations a second in the second half of a run, which is after any compiling."""
    half = result.metrics[len(result.metrics) // 2 - 1 : -1]
    return f"{(len(half) - 1) / (half[-1]['seconds'] - half[0]['seconds']):.1f}"


def _try_family(name: str, iterations: int) -> list[str]:
    """Returns a family's row of the table. Raises an error if two runs disagree."""
    config = _config(is_continuous=name.startswith("continuous"), iterations=iterations)
    words = ["algorithm.lr=3e-3", "algorithm.gamma=0.5", *FAMILIES[name].split()]
    cpu, eager, compiled = runs = [
        shapewright.run(config, *words, f"device={device}", f"compile={compiles}")
        for device, compiles in (("cpu", "false"), ("cuda", "false"), ("cuda", "true"))
    ]
    scores = [float(run.score or 0) for run in runs]
    if max(scores) - min(scores) > _TOLERANCE:
        raise AssertionError(f"the scores differ: {scores}")
    on_gpu, on_cpu = (
        shapewright.evaluate(compiled.folder, f"device={device}", sample=False)["eval/team/return"]
        for device in ("cuda", "cpu")
    )
    if abs(on_gpu - on_cpu) > 0.01 * LENGTH:
        raise AssertionError(f"one checkpoint scores {on_gpu} on CUDA, and {on_cpu} on the CPU")
    longer = f"collector.total_frames={(iterations + 1) * _FRAMES}"
    longer = "dataset.updates=336" if "dataset" in FAMILIES[name] else longer
    resumed = shapewright.resume(compiled.folder, "device=cpu", "compile=false", longer)
    if abs(float(resumed.score or 0) - scores[-1]) > _TOLERANCE:
        raise AssertionError(f"resumed on the CPU, it scores {resumed.score}")
    return [*map(_speed, (cpu, eager, compiled)), ", ".join(f"{score:.1f}" for score in scores)]


def main(families: Sequence[str], iterations: int) -> bool:
    """Prints the table. Returns whether every family has passed."""
    print("| iterations a second | CPU | CUDA | CUDA, compiled | scores, of 8 |")
    print("|---" * 5 + "|")
    failures = []
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if any("dataset" in FAMILIES[name] for name in families):
            Path("cues.yaml").write_text(str(_config(is_continuous=False, iterations=1)))
            command(["record", "cues.yaml", "--random", "--episodes", "256", "--out", "data.npz"])
        for name in families:
            try:
                cells = _try_family(name, iterations)
            except Exception:  # the other families may still work
                failures.append(f"{name}:\n{traceback.format_exc()}")
                cells = ["failed", "", "", ""]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(*failures, sep="\n", file=sys.stderr)
    return not failures


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default all of: {', '.join(FAMILIES)}")
    parser.add_argument("--iterations", type=int, default=24)
    args = parser.parse_args()
    if unknown := [name for name in args.families if name not in FAMILIES]:
        parser.error(f"there is no family `{unknown[0]}`")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    sys.exit(not main(args.families or list(FAMILIES), args.iterations))
