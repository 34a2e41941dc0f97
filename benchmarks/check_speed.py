"""Times `check` beside importing TorchRL: medians of interleaved runs, each in a new process."""

import subprocess
import sys
import time
from statistics import median

_ROUNDS = 3
_CHECK = ["-m", "shapewright", "check"]
_BASELINE = "import torchrl.envs"
_ROWS: dict[str, tuple[list[str], float | None]] = {
    _BASELINE: (["-c", _BASELINE], None),
    "one check": ([*_CHECK, "env=kaz", "agents.archers=1"], 0.3),
    "a sweep of 1,000 points": (
        [
            *_CHECK,
            "algorithm=ippo,mappo",
            "agents.archers=range(1,11)",
            "agents.knights=range(5)",
            "env.args.max_zombies=range(1,11)",
        ],
        3.5,
    ),
}


def _seconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    rounds = [{name: _seconds(row[0]) for name, row in _ROWS.items()} for _ in range(_ROUNDS)]
    medians = {name: median(each[name] for each in rounds) for name in _ROWS}
    missed = False
    for name, (_, target) in _ROWS.items():
        ratio = medians[name] / medians[_BASELINE]
        verdict = f"{ratio:.2f} of the import; the target is {target}" if target else ""
        print(f"{name:<26}{medians[name]:6.2f} s  {verdict}")
        missed |= target is not None and ratio > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
