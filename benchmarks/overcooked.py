"""IPPO on Overcooked's `cramped_room`, beside JaxMARL's own loop, both kept to one core.

Both step the same JAX env. Frames a second leave out the first iterations, in which both compile.
"""

import sys

from _pairs import lines_of, middle, report, running
from _release import use_one_core
from against_jaxmarl import jaxmarl_seconds

_ROUNDS = 3
_STUDY = (
    *("published/overcooked", "study.task=Cramped Room", "study.method=IPPO", "compile=true"),
    "eval={episodes:0,every:null}",
)
_SMALL_BATCHES = (
    *("collector.num_envs=16", "collector.frames_per_batch=2048", "buffer.batch_size=512"),
    *("algorithm.lr=2.5e-4", "model.activation=tanh"),
)
_WORKLOADS = {
    "overcooked": ((), 16384, 5, 25),
    "overcooked_small_batches": (_SMALL_BATCHES, 2048, 9, 109),
}
"""Each task's overrides of the study, frames per batch, and iterations of warm-up and in all."""


def _round(task: str) -> dict[str, float]:
    overrides, batch, warm_up, iterations = _WORKLOADS[task]
    length = f"collector.total_frames={iterations * batch}"
    with running(*_STUDY, *overrides, length) as (process, file):
        process.wait()
        lines = lines_of(file)
    warm, end, _ = jaxmarl_seconds(task, warm_up, iterations)
    ours = lines[-1]["seconds"] - lines[warm_up - 1]["seconds"]
    frames = (iterations - warm_up) * batch
    return {"Shapewright": frames / ours, "JaxMARL": frames / (end - warm)}


if __name__ == "__main__":
    use_one_core()
    results = []
    for task in _WORKLOADS:
        rounds = [_round(task) for _ in range(int(next(iter(sys.argv[1:]), _ROUNDS)))]
        print(*(f"  {name}: {middle(rounds, name):,.0f}" for name in rounds[0]), sep="\n")
        results.append(report(f"{task}, frames/s", rounds, "Shapewright", "JaxMARL", least=0.8))
    sys.exit(not all(results))
