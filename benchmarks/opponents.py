"""Trains against opponents, with the presets' defaults, and prints how the policies then do."""

import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import shapewright
from shapewright.cli import main
from shapewright.runs.result import Result

_PERFECT = "{type:scripted,target:_scripts.perfect}"
_PREY = "policies.agents={type:scripted,target:_scripts.flee}"
_CATCH = 10
"""What each predator is paid for a catch."""


def _run(name: str, *overrides: str) -> Result:
    start = time.perf_counter()
    result = shapewright.run(*overrides, "logger=none", f"hydra.run.dir={name}")
    print(f"  {name}: {result.plan.total_frames:,} frames in {time.perf_counter() - start:.0f} s")
    return result


def tictactoe(seed: str) -> None:
    run = _run("run", "env=tictactoe", seed).folder
    for seat, other in (("first", "player_2"), ("second", "player_1")):
        found = shapewright.evaluate(run, f"eval.policies.{other}={_PERFECT}", episodes=1000)
        print(f"  moving {seat}, it loses {found['eval/players/loss_rate']:.1%} to perfect play")


def board_game(preset: str, seed: str) -> None:
    run = _run("run", f"env={preset}", seed).folder
    main(["match", "run", "--snapshots", "3", "--episodes", "50"])
    for name, sample in (("greedy", False), ("sampled", True)):
        found = shapewright.evaluate(run, episodes=1000, sample=sample)
        print(f"  {name}, it wins {found['eval/players/win_rate']:.1%} against random play")


def simple_tag(seed: str) -> None:
    run = _run("run", "env=simple_tag", _PREY, seed).folder
    for name, players in (("trained", []), ("random", ["eval.policies.adversaries.type=random"])):
        found = shapewright.evaluate(run, *players, episodes=500)
        print(f"  {name}: {found['eval/adversaries/return'] / _CATCH:.3f} catches an episode")


def cloning(seed: str) -> None:
    """Clones a trained policy from its recorded episodes, and starts PPO from the clone."""
    _run("expert", "env=simple_spread", seed)
    main(["record", "expert", "--episodes", "400", "--out", "data.json"])
    data = "dataset={path:data.json,updates:3000}"
    clone = _run("clone", "env=simple_spread", "algorithm=bc", data, seed).folder
    cloned = shapewright.evaluate(clone, episodes=500, sample=True)["eval/agents/return"]
    print(f"  the clone's return: {cloned:.2f}")
    for name, start in (("started", ["init.run=clone"]), ("new", [])):
        lines = _run(
            name, "env=simple_spread", "collector.total_frames=40960", seed, *start
        ).metrics
        returns = [each["agents/return"] for each in lines]
        print(f"  first {returns[0]:.2f}, worst {min(returns):.2f}, last {returns[-1]:.2f}")


_TASKS: dict[str, Callable[[str], None]] = {
    "tictactoe": tictactoe,
    "connect_four": partial(board_game, "connect_four"),
    "go": partial(board_game, "go"),
    "simple_tag": simple_tag,
    "cloning": cloning,
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=_TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    for task in given.tasks:
        for number in given.seeds:
            print(f"{task}, seed {number}", flush=True)
            with tempfile.TemporaryDirectory() as scratch, chdir(Path(scratch)):
                _TASKS[task](f"seed={number}")
