"""IPPO on Overcooked's `cramped_room`, beside JaxMARL's own loop, both kept to one core.

Both step the same JAX env. Frames a second leave out the first iterations, in which both compile.
"""

import sys

from _pairs import lines_of, middle, report, running
from _release import use_one_core
from against_jaxmarl import jaxmarl_seconds

_ITERATIONS, _WARM_UP, _FRAMES, _ROUNDS = 109, 9, 2048, 3
_SETTINGS = (
    *("published/overcooked", "study.task=Cramped Room", "study.method=IPPO", "compile=true"),
    *("eval={episodes:0,every:null}", f"collector.total_frames={_ITERATIONS * _FRAMES}"),
)


def _round() -> dict[str, float]:
    with running(*_SETTINGS) as (process, file):
        process.wait()
        lines = lines_of(file)
    warm, end, _ = jaxmarl_seconds("overcooked", _WARM_UP, _ITERATIONS)
    ours = lines[-1]["seconds"] - lines[_WARM_UP - 1]["seconds"]
    frames = (_ITERATIONS - _WARM_UP) * _FRAMES
    return {"Shapewright": frames / ours, "JaxMARL": frames / (end - warm)}


if __name__ == "__main__":
    use_one_core()
    rounds = [_round() for _ in range(int(next(iter(sys.argv[1:]), _ROUNDS)))]
    print(*(f"  {name}: {middle(rounds, name):,.0f}" for name in rounds[0]), sep="\n")
    sys.exit(not report("frames a second", rounds, "Shapewright", "JaxMARL", least=0.8))
