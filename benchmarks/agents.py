"""Time and memory of a centralised critic with no `state`, from 10 agents to 100.

The env costs nothing, and an agent's observation has 18 numbers however many there are. Time is the
median iteration's but the first. Memory is the process's peak.
"""

import sys
from itertools import pairwise
from statistics import median

from _free_env import free_env
from _pairs import lines_of, peak_mib, report, running

_SETTING = ("collector.total_frames=10240", "eval.episodes=0", "logger=none")
_REPLAY = ("algorithm={updates:16,warmup_frames:0}", "buffer.capacity=10240")
_ROUNDS = 3


def _measured(algorithm: str, agents: int) -> dict[str, float]:
    is_sac = algorithm.endswith("sac")
    words = [*free_env(agents, continuous=is_sac), f"algorithm={algorithm}", *_REPLAY * is_sac]
    with running(*words, *_SETTING) as (process, metrics):
        peak = peak_mib(process)
        times = [later["seconds"] - line["seconds"] for line, later in pairwise(lines_of(metrics))]
    return {f"{algorithm} {agents} s": median(times), f"{algorithm} {agents} MiB": peak}


def _compare(central: str, independent: str) -> bool:
    rounds = [
        _measured(central, 10) | _measured(central, 100) | _measured(independent, 100)
        for _ in range(_ROUNDS)
    ]
    print(", ".join(f"{name}: {median(each[name] for each in rounds):.2f}" for name in rounds[0]))
    times = f"{central} 100 s", f"{central} 10 s"
    memories = f"{central} 100 MiB", f"{independent} 100 MiB"
    results = [
        report(f"{central}'s time, 100 agents / 10", rounds, *times, most=12),
        report(f"memory with 100, {central} / {independent}", rounds, *memories, most=1.5),
    ]
    return all(results)


if __name__ == "__main__":
    outcomes = [_compare("mappo", "ippo"), _compare("masac", "isac")]
    sys.exit(not all(outcomes))
