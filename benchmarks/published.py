"""Trains the experiments that have published results, and prints ours beside theirs.

Runs are kept in `--out`. A finished one is read again, and an unfinished one is resumed.
"""

import json
from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from _mpe import old_physics

import shapewright
from shapewright.reporting.statistics import estimate


class Published(NamedTuple):
    """A published return, converted to the mean over agents in today's env."""

    experiment: str
    frames: int
    converted: float
    is_best: bool = False
    """Whether it is the best evaluation up to `frames`, by its mean over the seeds."""
    margin: float = 1.0


ROWS = [
    Published("harl_speaker_mappo", 1_500_000, -8.5),
    Published("harl_speaker_happo", 1_500_000, -7.0),
    Published("harl_speaker_maddpg", 300_000, -6.5),
    Published("harl_spread_mappo", 1_000_000, -16.8),
    Published("harl_spread_mappo", 2_000_000, -13.8),
    Published("harl_spread_mappo", 10_000_000, -7.5),
    Published("epymarl_spread_qmix", 1_000_000, -8.6, is_best=True),
    Published("epymarl_spread_vdn", 1_000_000, -9.3, is_best=True),
    Published("epymarl_spread_iql", 2_000_000, -9.6, is_best=True),
    Published("epymarl_foraging_qmix", 2_000_000, 0.5, is_best=True, margin=0.05),
]


def _evaluations(row: Published, seed: int, out: Path) -> dict[int, float]:
    """Returns a run's greedy returns by frames. It trains whatever is still to be trained."""
    folder = out / row.experiment / str(seed)
    if not folder.exists():
        overrides = [f"seed={seed}", "logger=none", "collector.workers=0"]
        shapewright.run(f"experiment={row.experiment}", *overrides, f"hydra.run.dir='{folder}'")
    elif max(_read(folder), default=0) < row.frames:
        shapewright.resume(folder)
    return {frames: score for frames, score in _read(folder).items() if frames <= row.frames}


def _read(folder: Path) -> dict[int, float]:
    found = {}
    for metrics in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        returns = [v for k, v in metrics.items() if k.startswith("eval/") and k.endswith("/return")]
        if returns:
            found[metrics["frames"]] = fmean(returns)
    return found


def _compare(row: Published, runs: list[dict[int, float]]) -> bool:
    """Prints a row of the table, with `report`'s interval. Returns whether ours is close."""
    means = {frames: fmean(run[frames] for run in runs) for frames in runs[0]}
    at = max(means, key=means.__getitem__) if row.is_best else row.frames
    scores = [run[at] for run in runs]
    _, low, high = estimate(scores)
    ours = f"{means[at]:.2f}" + ("" if low is None else f" [{low:.2f}, {high:.2f}]")
    is_close = means[at] >= row.converted - row.margin
    print(
        f"{row.experiment}, {row.frames:,} frames: published {row.converted}, ours {ours} "
        f"({', '.join(f'{each:.2f}' for each in scores)}) at {at:,}, "
        f"in the end {means[row.frames]:.2f}{'' if is_close else ': SHORT'}",
        flush=True,
    )
    return is_close


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", help="by default, all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("outputs/published"))
    parser.add_argument("--old-physics", action="store_true", help="MPE's, as the papers had it")
    given = parser.parse_args()
    known = list(dict.fromkeys(row.experiment for row in ROWS))
    if unknown := [name for name in given.experiments if name not in known]:
        parser.error(f"`{unknown[0]}` is none of {', '.join(known)}")
    out = given.out / "old_physics" if given.old_physics else given.out
    with old_physics() if given.old_physics else nullcontext():
        verdicts = [
            _compare(row, [_evaluations(row, seed, out) for seed in given.seeds])
            for row in ROWS
            if row.experiment in (given.experiments or known)
        ]
    raise SystemExit(not all(verdicts))
