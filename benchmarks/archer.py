"""`shapewright env=kaz agents.archers=1`: its returns, time and memory, beside the first release's.

That release is taken from git, and runs once. The first of today's runs starts with no compiled
code. `--keep` copies the runs to a folder, for `report` and for a film.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import pettingzoo
import torch
from _pairs import lines_of, peak_mib, report, running

import shapewright
from shapewright.tracking.scores import final

_RELEASE, _ROOT = "814c34d", Path(__file__).parents[1]
_COMMAND = ("env=kaz", "agents.archers=1")
_RETURN, _EPISODES = "archers/return", 48


def _measured(seed: int, keep: Path, variables: dict[str, str]) -> dict[str, float]:
    start = time.perf_counter()
    with running(*_COMMAND, f"seed={seed}", env=os.environ | variables) as (process, metrics):
        figures = {"MiB": peak_mib(process), "s": time.perf_counter() - start}
        lines = lines_of(metrics)
        shutil.copytree(metrics.parent, keep, symlinks=True)
    trained = final(lines, _RETURN, ["archers"]) or 0
    ways = {way: lines[-1].get(f"eval/archers/{way}_return") for way in ("sampled", "greedy")}
    scores = {"score": lines[-1][f"eval/{_RETURN}"]} | {
        w: s for w, s in ways.items() if s is not None
    }
    return figures | {"training": trained} | scores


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
    archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
    release = {"PYTHONPATH": f"{scratch / 'pipeline'}{os.pathsep}{scratch / 'plugins'}"}
    today = {"NUMBA_CACHE_DIR": str(scratch / "compiled")}
    baseline = _shown("the release", _measured(seeds[0], scratch / "release", release))
    rounds = []
    for seed in seeds:
        figures = _measured(seed, folder := keep / str(seed), today)
        figures = _shown(f"seed {seed}", figures | {"plain loop": _in_a_plain_loop(folder)})
        rounds.append(figures | {f"released {name}": each for name, each in baseline.items()})
    results = [
        report("wall time / the release's", rounds, "s", "released s", most=1.5),
        report("peak memory / the release's", rounds, "MiB", "released MiB", most=1.25),
    ]
    for name, least in (("training", 35), ("plain loop", 30)):
        results.append((lowest := min(each[name] for each in rounds)) >= least)
        verdict = "met" if results[-1] else "MISSED"
        print(f"  the lowest {name} return: {lowest:.1f}; at least {least}: {verdict}")
    return all(results)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(given.seeds, given.keep or Path(name, "runs"), Path(name)))
