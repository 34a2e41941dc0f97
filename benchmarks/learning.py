"""Trains presets with their defaults, and prints their returns beside those of random play.

`training` is the mean over the last sixth of the iterations. Overrides may be sweeps.
"""

import time
from argparse import ArgumentParser
from itertools import product
from statistics import fmean

import shapewright
from shapewright.config import Loader
from shapewright.config.sweeps import points
from shapewright.diagnostics import Diagnostic
from shapewright.runs.importing import runtime_imported
from shapewright.tracking import Sink

with runtime_imported():
    from shapewright.acting.evaluation import held_out_seed, play_episodes
    from shapewright.acting.policy import random_policy
    from shapewright.learning.trainer import Trainer

_RANDOM_EPISODES = 96


def _train(preset: str, seed: int, overrides: list[str]) -> None:
    report = shapewright.check(f"env={preset}", f"seed={seed}", overrides)
    if report.plan is None:
        raise shapewright.Fault(*report.diagnostics)
    title = " ".join([preset, *overrides, f"seed={seed}"])
    random = random_policy(report.plan)
    start, warnings = time.perf_counter(), list[Diagnostic]()
    with Trainer(report.plan, Sink(), warn=warnings.append) as run:
        metrics = list(run.train())
        seconds = time.perf_counter() - start
        at_random = play_episodes(
            random, (), None, run.trace, _RANDOM_EPISODES, held_out_seed(seed)
        )
        for group, episodes in at_random.groups.items():
            name = f"{group}/return"
            trained = fmean(
                [each[name] for each in metrics if name in each][-max(1, len(metrics) // 6) :]
            )
            evaluated = metrics[-1][f"eval/{name}"]
            print(
                f"{title} {group}: random {episodes.returns.nanmean():.2f}, "
                f"training {trained:.2f}, evaluation {evaluated:.2f}, {seconds:.0f} s",
                flush=True,
            )
    for warning in warnings:
        print(f"{title}: warning[{warning.code}] {warning.message}", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", metavar="PRESET or key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    presets = [word for word in given.words if "=" not in word]
    sweep = points(Loader(), [word for word in given.words if "=" in word])
    for seed, preset, overrides in product(given.seeds, presets, sweep):
        _train(preset, seed, overrides)
