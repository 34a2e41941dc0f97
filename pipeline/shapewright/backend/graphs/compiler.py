"""Decides when a run's functions are compiled, and falls back to eager whenever that is safer."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.fx import GraphModule

from shapewright.backend.graphs.cache import compiled_for_cpu, missing_compiler
from shapewright.backend.graphs.calls import tracing
from shapewright.backend.graphs.cuda import CudaGraph
from shapewright.backend.graphs.graph import Graph
from shapewright.backend.graphs.guards import Guards, Obstacle
from shapewright.backend.graphs.rehearsal import (
    Effects,
    Function,
    NotCompiledError,
    first_difference,
)
from shapewright.backend.tensors import Values, cloned, dotted, leaves
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_COMPILED, STALE_GRAPH
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.shapes.keys import nested
from shapewright.usercode.source_lines import as_origin, describe_error, line_of_error
from shapewright.watchdog import Abandoned

Inputs = Values | TensorDictBase
_MOST_CHANGES = 3
"""How often a function is traced anew because Python values changed, before it stays eager."""
_MOST_SHAPES = 3
"""For how many shapes of its inputs a function is compiled. For any others it runs eagerly."""
_MOST_MISMATCHES = 5
_CHECK_EVERY = 2048
"""How many replays pass before a graph is compared with eager again."""
_MOST_OPERATIONS = 20_000
_WRITTEN = "written to "
"""Begins the name of a graph's output that the function has set in its input TensorDict."""


class Job(NamedTuple):
    """A function that a run calls many times, such as "the update of `archers`"."""

    name: str
    key: str
    """The config key that chooses the function's code."""
    fewest_calls: int
    """How many calls in a run repay compiling the function."""
    is_optional: bool = False
    """If True, a failure to compile is not reported."""

    def is_repaid(self, calls: int) -> bool:
        return calls >= self.fewest_calls


class Compiler:
    """Runs each job's function eagerly or as a graph. Until `start` is called, all are eager."""

    def __init__(self) -> None:
        self._functions: dict[Job, _JobState] = {}
        self._calls: dict[Job, int] | None = None
        """Each job's calls in this iteration, while `compile: auto` has yet to decide."""
        self._changes = Counter[str]()
        self._noted_eager: set[str] = set()
        self._is_inside = self._compiles_all = False
        self._iterations = 0

    def start(self, plan: Plan, trace: Trace, device: torch.device) -> None:
        """Starts compiling or, with `compile: auto`, counting the calls of one iteration."""
        self._plan, self._trace, self._device = plan, trace, device
        if self._plan.compile == "auto":
            # CUDA graphs are experimental, so they need `compile: true`.
            self._calls = {} if device.type == "cpu" else None
        elif self._plan.compile:
            self._compiles_all = self._has_backend()

    def end_iteration(self, *, is_typical: bool) -> None:
        """With `compile: auto`, picks the jobs to compile after the first typical iteration.

        After iterations 1, 2, 4, 8 and so on, each graph is compared with eager at its next call.
        """
        self._iterations += 1
        if self._iterations.bit_count() == 1:
            for variant in (v for job in self._functions.values() for v in job.variants.values()):
                variant.replays_left = 0
        if self._calls is None:
            return
        calls, self._calls = self._calls, None if is_typical else {}
        if is_typical:
            jobs = [job for job in calls if job.is_repaid(calls[job] * self._plan.iterations)]
            if not jobs:
                self._trace.note("Not compiling, since the run is too short to repay it.")
            elif self._has_backend():
                self._functions = {job: _JobState() for job in jobs}

    def note_eager(self, name: str, reason: str) -> None:
        """Says once why something has no graph, if the run compiles anything else."""
        if self._functions and name not in self._noted_eager:
            self._noted_eager.add(name)
            self._trace.note(f"Not compiling {name}: {reason}.")

    def may_compile(self, job: Job) -> bool:
        """Returns False if `run` would only call the job's function."""
        state = self._functions.get(job)
        return not state.is_eager if state else self._calls is not None or self._compiles_all

    def run(self, job: Job, function: Function, inputs: Inputs) -> dict[str, Tensor]:
        """Returns `function(inputs)`. A job's function must always do the same to its inputs."""
        if self._calls is not None:
            self._calls[job] = self._calls.get(job, 0) + 1
        if self._compiles_all and job not in self._functions:
            self._functions[job] = _JobState()
        state = None if self._is_inside else self._functions.get(job)
        if state is None or state.is_eager:
            return function(inputs)
        self._is_inside = True  # a job that this one calls becomes a part of its graph
        try:
            return self._run(job, state, function, inputs)
        finally:
            self._is_inside = False

    def _run(
        self, job: Job, state: "_JobState", function: Function, inputs: Inputs
    ) -> dict[str, Tensor]:
        """Takes one step from eager towards compiled: warm up, watch, test for effects, compile."""
        flat = leaves(inputs) if isinstance(inputs, TensorDictBase) else inputs
        signature = tuple([(key, value.shape, value.dtype) for key, value in flat.items()])
        if (variant := state.variants.get(signature)) is None:
            state.variants[signature] = _Variant()
            return function(inputs)  # a first call may set things up, such as Adam's moments
        if not (variant.guards and variant.guards.hold()):
            return self._watch(job, state, signature, partial(function, inputs))
        if not variant.is_pure:
            outputs = function(inputs)
            if obstacle := variant.guards.changed():
                self._stay_eager(job, obstacle)
            variant.is_pure = True
            return outputs
        if not variant.replays_left:
            self._prepare(job, variant, partial(_call_with, function, inputs), flat)
        if not (variant.graph and variant.replays_left):
            outputs = function(inputs)
            if variant.graph:
                variant.guards.add_tensors(variant.graph.tensors, variant.effects.gradients)
            return outputs
        variant.replays_left -= 1
        variant.unverified += 1
        outputs = variant.graph(flat)
        if isinstance(inputs, TensorDictBase):
            for name in [name for name in outputs if name.startswith(_WRITTEN)]:
                inputs.set(nested(name.removeprefix(_WRITTEN)), outputs.pop(name))
        return outputs

    def _watch(
        self, job: Job, state: "_JobState", signature: Any, call: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        if stale := state.variants[signature].guards:
            self._changes[job.name] += 1  # by name, so an optional job's fallback does not retry
            if obstacle := stale.changed():
                if self._changes[job.name] > _MOST_CHANGES:
                    self._stay_eager(job, obstacle)
                    return call()
                self._trace.note(f"Tracing {job.name} again: {obstacle.reason}.")
        elif sum(bool(variant.guards) for variant in state.variants.values()) == _MOST_SHAPES:
            return call()
        variant = state.variants[signature] = _Variant()
        variant.guards = Guards()
        with tracing(), variant.guards.watching():
            outputs = call()
        if variant.guards.obstacle:
            self._stay_eager(job, variant.guards.obstacle)
        return outputs

    def _prepare(self, job: Job, variant: "_Variant", function: Function, inputs: Values) -> None:
        """Traces and compiles a function if need be, and compares its graph with eager."""
        tensors = {key: torch.as_tensor(value) for key, value in inputs.items()}
        try:
            if variant.graph is None:
                effects = Effects(inf if self._plan.compile is True else _MOST_OPERATIONS)
                variant.graph = Graph(function, tensors, effects, partial(self._backend, job))
                variant.effects = effects
                self._functions[job].is_eager = variant.graph.is_short
                return  # on other inputs, a comparison also shows any data that was baked in
            actual = variant.effects.rehearse(partial(variant.graph, cloned(tensors)))
            expected = variant.effects.rehearse(partial(function, cloned(tensors)))
        except Abandoned:  # the run was told to stop, which it does after this iteration
            self._stop_compiling()
        except NotCompiledError as error:
            self._stay_eager(job, error.obstacle)
        except Exception as error:  # an error of the function's own is raised by the eager call
            origin = line_of_error(error)
            line = (origin.file, origin.line) if origin and origin.file and origin.line else None
            self._stay_eager(job, Obstacle(describe_error(error), line))
        else:
            self._judge(job, variant, first_difference(actual, expected))

    def _judge(self, job: Job, variant: "_Variant", difference: str | None) -> None:
        """Trusts a graph that agrees with eager. One mismatch may be a tie that rounding broke."""
        state, variant.mismatches = self._functions[job], variant.mismatches + 1
        if difference is None:
            variant.replays_left, variant.mismatches, variant.unverified = _CHECK_EVERY, 0, 0
            if not state.is_announced:
                self._trace.note(f"Compiled {job.name}.")
            state.is_announced = True
        elif variant.mismatches == _MOST_MISMATCHES and not variant.unverified:
            self._stay_eager(job, Obstacle(f"its graph differs from eager in {difference}"))
        elif variant.mismatches == _MOST_MISMATCHES:
            self._stop_compiling()
            message = (
                f"the graph of {job.name} no longer agrees with eager in {difference}, so up to "
                f"{counted(variant.unverified, 'call')} of it may have been wrong"
            )
            note, fix = "the rest of the run is eager", "train it again with `compile=false`"
            self._trace.warn(STALE_GRAPH(message, notes=[note], help=fix))

    def _stop_compiling(self) -> None:
        self._functions, self._compiles_all = {}, False

    def _stay_eager(self, job: Job, obstacle: Obstacle) -> None:
        self._functions[job].is_eager, self._functions[job].variants = True, {}
        if not job.is_optional:
            self._report(job.name, obstacle, "docs/compiling.md says what to write", job.key)

    def _has_backend(self) -> bool:
        if missing := self._device.type == "cpu" and missing_compiler():
            obstacle = Obstacle(f"the C++ compiler `{missing}` is not installed")
            self._report("the run", obstacle, "install it, or name another in the variable `CXX`")
        return not missing

    def _report(self, subject: str, obstacle: Obstacle, fix: str, *keys: str) -> None:
        message, origin = f"{subject} is not compiled: {obstacle.reason}", as_origin(obstacle.line)
        problem = partial(NOT_COMPILED, message, "compile", *keys, origin=origin)
        if obstacle.is_failure and self._plan.compile is True:
            raise Fault(problem(help=f"{fix}; with `compile=auto` it would run eagerly"))
        note = "it runs eagerly, which is slower and learns the same"
        self._trace.warn(problem(notes=[note], help=f"{fix}, or set `compile=false`").as_warning())

    def _backend(
        self, job: Job, module: GraphModule, inputs: Sequence[Tensor]
    ) -> Callable[..., Sequence[Tensor]]:
        def report(seconds: float) -> None:
            progress = f"{seconds:.0f} s so far" if seconds >= 1 else "later runs will reuse it"
            self._trace.note(f"Compiling {job.name}: {progress}.")

        if any(tensor.is_cuda for tensor in inputs):
            return CudaGraph(module, inputs, self._device)
        # A run on a GPU needs no C++ compiler, although its transforms may be on the CPU.
        return module.forward if missing_compiler() else compiled_for_cpu(module, inputs, report)


class _Variant:
    """A function's graph for one shape of its inputs, and how far the graph is trusted."""

    guards: Guards | None = None
    is_pure = False
    """Whether a call was seen to change none of the guarded values."""
    graph: Graph | None = None
    effects: Effects
    replays_left = 0
    """How many more calls may replay the graph before it is compared with eager again."""
    unverified = 0
    """How many calls have replayed the graph since it last agreed with eager."""
    mismatches = 0


class _JobState:
    """The graphs of one job, by the names, shapes and dtypes of its inputs."""

    def __init__(self) -> None:
        self.variants: dict[Any, _Variant] = {}
        self.is_eager = self.is_announced = False


def _call_with(function: Function, like: Inputs, tensors: Values) -> dict[str, Tensor]:
    """Calls a function on flat tensors, which are nested first if `like` is a TensorDict."""
    if not isinstance(like, TensorDictBase):
        return function(tensors)
    inputs: Any = like.named_apply(lambda key, _: tensors[dotted(key)], nested_keys=True)
    outputs = function(inputs)
    written = {key: leaf for key, leaf in leaves(inputs).items() if leaf is not tensors.get(key)}
    return outputs | {_WRITTEN + key: leaf.detach() for key, leaf in written.items()}
