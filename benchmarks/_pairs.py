"""What the comparisons share: interleaved rounds, and runs in new processes."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

ROUNDS = 5
Rounds = list[dict[str, float]]


def interleaved(measures: Mapping[str, Callable[[], float]], turns: int = 1) -> Rounds:
    """A round sums several turns of each. Every other turn goes backwards, against drift."""
    rounds = [dict.fromkeys(measures, 0.0) for _ in range(ROUNDS)]
    for turn in range(ROUNDS * turns):
        for name in list(measures)[:: -1 if turn % 2 else 1]:
            rounds[turn // turns][name] += measures[name]()
    return rounds


def seconds_of(steps: Iterable[object]) -> Callable[[], float]:
    """Times one more item at each call. The first is a warm-up."""
    source = iter(steps)
    next(source)

    def measure() -> float:
        start = time.perf_counter()
        next(source)
        return time.perf_counter() - start

    return measure


def middle(rounds: Rounds, name: str) -> float:
    return median(each[name] for each in rounds)


def report(
    label: str, rounds: Rounds, name: str, baseline: str, least: float = 0, most: float = 0
) -> bool:
    """Prints the median of the pairs' ratios and their range. Returns whether it is on target."""
    ratios = [each[name] / each[baseline] for each in rounds]
    is_met = median(ratios) <= most if most else median(ratios) >= least
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    target = f"{'at most' if most else 'at least'} {most or least}: {'met' if is_met else 'MISSED'}"
    print(f"  {label}: {median(ratios):.3f} ({spread}); {target}", flush=True)
    return is_met


@contextmanager
def running(*words: str, **options: Any) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """The command line in a new process, with the file of its metrics. `options` are Popen's."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "shapewright", *words, f"hydra.run.dir={folder}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
            try:
                yield process, Path(folder, "metrics.jsonl")
            finally:
                process.terminate()


def lines_of(metrics: Path) -> list[dict[str, float]]:
    """Those that are whole."""
    text = metrics.read_text() if metrics.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    """Waits for a run to end. Returns the peak of the memory summed over its Python processes."""
    main, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            own = [each for each in main.children() if "python" in each.name()]
            peak = max(peak, sum(each.memory_info().rss for each in [main, *own]))
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{process.args!r} ended with status {process.returncode}")
    return peak / 2**20
