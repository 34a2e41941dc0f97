"""Frames a second on VMAS navigation, beside BenchMARL with equal settings and network sizes.

The counts are those of Shapewright's presets, with no transform. Both run in new processes on one
core, with no evaluation. A figure is that of the median iteration, after the first.
"""

import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from itertools import pairwise
from pathlib import Path
from statistics import median

from _pairs import lines_of, middle, report, running
from _release import use_one_core

_ENVS = {"mappo": 120, "masac": 60, "qmix": 60}
_FRAMES = {"mappo": 2400, "masac": 3000, "qmix": 3000}
_ITERATIONS = {"mappo": 11, "masac": 5, "qmix": 5}
_EPOCHS, _UPDATES, _ROWS, _CAPACITY = 3, 100, 240, 60000
_PYTHON = Path(__file__).parents[1] / ".venv-benchmarl/bin/python"


def _ours(algorithm: str, width: int) -> float:
    frames = _FRAMES[algorithm]
    words = [
        f"env=navigation{'_discrete' * (algorithm == 'qmix')}",
        *(f"algorithm={algorithm}", "~tuned", "eval.episodes=0", "logger=none", "compile=true"),
        f"model={{type:mlp,hidden:[{width},{width}],activation:tanh}}",
        f"collector={{num_envs:{_ENVS[algorithm]},frames_per_batch:{frames}}}",
        f"collector.total_frames={_ITERATIONS[algorithm] * frames}",
        f"buffer.batch_size={_ROWS}",
    ]
    if algorithm == "mappo":
        words += [f"algorithm.epochs={_EPOCHS}"]
    else:
        words += [
            f"algorithm={{updates:{_UPDATES},warmup_frames:0}}",
            f"buffer.capacity={_CAPACITY}",
        ]
    with running(*words) as (process, metrics):
        process.wait()
        times = [later["seconds"] - line["seconds"] for line, later in pairwise(lines_of(metrics))]
    return frames / median(times)


def _theirs(algorithm: str, width: int) -> float:
    frames, kind = _FRAMES[algorithm], "on_policy" if algorithm == "mappo" else "off_policy"
    settings = {
        f"{kind}_n_envs_per_worker": _ENVS[algorithm],
        f"{kind}_collected_frames_per_batch": frames,
        "max_n_frames": _ITERATIONS[algorithm] * frames,
        "on_policy_n_minibatch_iters": _EPOCHS,
        "on_policy_minibatch_size": _ROWS,
        "off_policy_n_optimizer_steps": _UPDATES,
        "off_policy_train_batch_size": _ROWS,
        "off_policy_memory_size": _CAPACITY,
        "loggers": "[csv]",
        **dict.fromkeys(("render", "evaluation", "create_json"), False),
    }
    words = [f"algorithm={algorithm}", "task=vmas/navigation"]
    words += [f"{model}.num_cells=[{width},{width}]" for model in ("model", "critic_model")]
    words += [f"experiment.{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [str(_PYTHON), "-m", "benchmarl.run", *words]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        (log,) = Path(folder).rglob("timers_iteration_time.csv")
        return frames / median(float(line.split(",")[1]) for line in log.read_text().split()[1:])


def _compare(algorithm: str, width: int, count: int) -> bool:
    rounds = [
        {
            "Shapewright": _ours(algorithm, width),
            "BenchMARL": _theirs(algorithm, width),
        }
        for _ in range(count)
    ]
    print(algorithm, *(f"  {name}: {middle(rounds, name):,.0f}" for name in rounds[0]), sep="\n")
    return report("Shapewright / BenchMARL", rounds, "Shapewright", "BenchMARL", least=2.5)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(_ENVS))
    parser.add_argument("--width", type=int, default=64, help="of both hidden layers")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    use_one_core()
    results = [_compare(each, given.width, given.rounds) for each in given.algorithms]
    sys.exit(not all(results))
