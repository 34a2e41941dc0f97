"""`shapewright env=kaz agents.archers=1`: its score, time and memory, beside the released main's.

The release runs once. Today's first seed runs twice, with an empty cache and then a warm one.
`--keep` copies the runs to a folder, for `report` and for a film.
"""

import shutil
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import pettingzoo
import torch
from _pairs import lines_of, peak_mib, report, running
from _release import empty_cache, released

import shapewright
from shapewright.tracking.scores import final

_COMMAND = ("env=kaz", "agents.archers=1")
_RETURN, _EPISODES, _LEAST_SCORE = "archers/return", 48, 38


def _measured(seed: int, keep: Path, variables: dict[str, str]) -> dict[str, float]:
    start = time.perf_counter()
    with running(*_COMMAND, f"seed={seed}", env=variables) as (process, metrics):
        figures = {"MiB": peak_mib(process), "s": time.perf_counter() - start}
        lines = lines_of(metrics)
        shutil.copytree(metrics.parent, keep, symlinks=True)
    trained = final(lines, _RETURN, ["archers"]) or 0
    return figures | {"training": trained, "score": lines[-1][f"eval/{_RETURN}"]}


def _in_a_plain_loop(folder: Path) -> float:
    """Returns what the loaded policy earns in PettingZoo's own env, to compare with its score."""
    torch.manual_seed(0)
    name = "butterfly/knights_archers_zombies-v11"
    env = pettingzoo.make(
        "parallel", name, num_archers=1, num_knights=0, obs_method="vector-masked"
    )
    policy, total = shapewright.load(folder), 0.0
    for episode in range(_EPISODES):
        observations, infos = env.reset(seed=1000 + episode)
        act = policy.start(env)
        while env.agents:
            observations, rewards, _, _, infos = env.step(act(observations, infos))
            total += sum(rewards.values())
    return total / _EPISODES


def _shown(name: str, figures: dict[str, float]) -> dict[str, float]:
    print(f"{name}: " + ", ".join(f"{k} {v:.1f}" for k, v in figures.items()), flush=True)
    return figures


def main(seeds: list[int], keep: Path, scratch: Path) -> bool:
    with released() as variables:
        baseline = _shown("the release", _measured(seeds[0], scratch / "release", variables))
    released_figures = {f"released {name}": value for name, value in baseline.items()}
    with empty_cache() as variables:
        cold = _shown("an empty cache", _measured(seeds[0], scratch / "cold", variables))
        warm = [_shown(f"seed {s}", _measured(s, keep / str(s), variables)) for s in seeds]
    if (cold["training"], cold["score"]) != (warm[0]["training"], warm[0]["score"]):
        raise RuntimeError("one seed gave different returns with an empty cache and a warm one")
    print(f"seed {seeds[0]} in a plain loop: {_in_a_plain_loop(keep / str(seeds[0])):.1f}")
    rounds = [figures | released_figures for figures in warm]
    results = [
        report("wall time / the release's", rounds, "s", "released s", most=0.4),
        report("with an empty cache", [cold | released_figures], "s", "released s", most=0.8),
        report("peak memory / the release's", rounds, "MiB", "released MiB", most=1.25),
        (lowest := min(figures["score"] for figures in warm)) >= _LEAST_SCORE,
    ]
    verdict = "met" if results[-1] else "MISSED"
    print(f"  the lowest score: {lowest:.1f}; at least {_LEAST_SCORE}: {verdict}")
    return all(results)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(given.seeds, given.keep or Path(name, "runs"), Path(name)))
