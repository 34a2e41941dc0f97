"""What the run-time checks and the trace cost: a run beside the same run with them stubbed out.

There are no workers, so that the stubs reach every check and none runs in parallel.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from _pairs import interleaved, report

import shapewright
from shapewright.runs.importing import runtime_imported
from shapewright.tracking import Sink

with runtime_imported():
    from shapewright.backend import randomness
    from shapewright.learning.trainer import Trainer

_SETTINGS = (
    "env=kaz agents.archers=1 collector.frames_per_batch=256 env.compiled=false",
    "env=kaz agents.archers=1 collector.frames_per_batch=512",
    "env=navigation algorithm=mappo collector.frames_per_batch=1200",
)
_TURNS = 50


def _nothing(*_: Any) -> tuple[()]:
    return ()


_STUBS: dict[str, Any] = {
    "envs.values.Column.checked": lambda _, value, *rest: value,
    "envs.values.Column.outside": _nothing,
    "envs.simulator.Simulator.unpacked": lambda _, result, *rest, **options: result,
    "envs.validation.StepValidator.validate": lambda _, step: step,
    "watchdog.Deadline.__enter__": _nothing,
    "watchdog.Deadline.__exit__": _nothing,
    "envs.step_writer.StepWriter._refuse_hidden_turns": _nothing,
    "envs.arrays.ArrayVectorEnv._with_known_keys": lambda _, given, method: given,
    "envs.arrays.ArrayVectorEnv._numbers": lambda _, given, key, shape: given[key],
    "envs.arrays.ArrayVectorEnv._flag": lambda _, given, key: given[key],
    "backend.trace.Trace.observe": _nothing,
    "learning.context.LearnerContext.trace_loss": _nothing,
    "learning.buffer.shape_safe.write_errors": _nothing,
}


def _iteration(setting: str, stubs: dict[str, Any], cleanup: ExitStack) -> Callable[[], float]:
    """Each run keeps its own generators, so both do the very same work."""
    plan = shapewright.check(setting.split(), "collector={workers:0,total_frames:1536000}").plan
    assert plan is not None
    iterations = cleanup.enter_context(Trainer(plan, Sink())).train()
    generators = randomness.states()

    def measure() -> float:
        with ExitStack() as patches:
            for name, stub in stubs.items():
                patches.enter_context(patch(f"shapewright.{name}", stub))
            randomness.restore(generators)
            start = time.perf_counter()
            next(iterations)
            seconds = time.perf_counter() - start
        generators.update(randomness.states())
        return seconds

    return measure


def _compare(setting: str) -> bool:
    with ExitStack() as cleanup:
        _iteration(setting, {}, cleanup)()  # a warm-up, so that the runs' first iterations count
        runs = {"checked": {}, "stubbed": _STUBS}
        rounds = interleaved({n: _iteration(setting, s, cleanup) for n, s in runs.items()}, _TURNS)
    print(setting)
    return report("time, checked / stubbed", rounds, "checked", "stubbed", most=1.03)


if __name__ == "__main__":
    results = [_compare(each) for each in sys.argv[1:] or _SETTINGS]
    sys.exit(not all(results))
