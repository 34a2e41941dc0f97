"""Builds a Plan's transforms, and runs them in order: on an env's steps, or on samples."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from torchrl.envs import VecNormV2

from shapewright.acting.torchrl_adapter import ParentEnv, TorchRlAdapter
from shapewright.acting.transforms import StepTransform
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.collectives import mean_over_processes, world_size
from shapewright.backend.devices import data_on
from shapewright.backend.graphs.compiler import Compiler, Job
from shapewright.backend.tensors import Values, cloned
from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan, Step
from shapewright.shapes.keys import NEXT, following, is_carried
from shapewright.targets import importing_from

Statistics = dict[str, Any]
"""Each transform's `state_dict`, such as a normaliser's running mean, by its stage's name."""
_TRANSFORMS = Job("the chain of transforms", "transforms", fewest_calls=80_000)


class TransformChain:
    """Runs a Plan's transforms in order, on a batch of envs. `state` has each one's memory.

    `device` is the envs' device, or None for arrays. `trace` checks each stage against the Plan.
    """

    def __init__(
        self, plan: Plan, trace: Trace | None = None, device: torch.device | None = None
    ) -> None:
        self._envs, self._trace, self._has_stepped = plan.envs, trace, False
        self._stages = ["env", *(step.stage for step in plan.transforms)]
        with importing_from(plan.folders):
            self._modules = {step.stage: build_transform(step) for step in plan.transforms}
        self.transforms = [_adapted(module) for module in self._modules.values()]
        self.state: list[Any] = [None] * len(self.transforms)
        self._env_values: Values = {}
        self.step_env: Callable[[Values], Values] = lambda step: self._env_values
        """Steps the env for a transform such as frame skip. The default returns the last result."""
        unplanned: dict[Any, Any] = {}
        for index, transform in enumerate(self.transforms):
            transform.to(device or "cpu")
            if isinstance(transform, TorchRlAdapter):
                specs = plan.specs(self._stages[index])
                transform.attach(ParentEnv(specs, device, partial(self._repeat, index)), unplanned)
                unplanned = transform.unplanned

    def reset(self, values: Values, reset_mask: Tensor) -> Values:
        """Transforms the values after a reset. `reset_mask` is True for the envs that reset."""
        self._env_values = values
        self._trace_reset("env", values)
        for index, transform in enumerate(self.transforms):
            self.state[index], values = transform.reset(self.state[index], values, reset_mask)
            self._trace_reset(self._stages[index + 1], values)
        return values

    def inverse(self, step: Values) -> Values:
        """Returns `step` with its actions passed backwards through the transforms, for the env."""
        for transform in reversed(self.transforms):
            step = transform.inverse(step)
        return step

    def step(self, before: Values, values: Values, stop: int | None = None) -> Values:
        """Passes an env step's result, `values`, through the first `stop` transforms, or all.

        `before` holds the observations and actions that led to this result.
        """
        self._env_values = values
        self._trace_step("env", before, values)
        for index, transform in enumerate(self.transforms[:stop]):
            self.state[index], values = transform.step(self.state[index], before, values)
            self._trace_step(self._stages[index + 1], before, values)
        self._has_stepped |= stop is None
        return values

    def compiled_step(self, compiler: Compiler, before: Values, values: Values) -> Values:
        """Works like `step`, as a graph if the run compiles and the transforms allow it."""
        can_trace = self._has_stepped and all(t.has_fixed_state for t in self.transforms)
        if not (can_trace and self.transforms and compiler.may_compile(_TRANSFORMS)):
            return self.step(before, values)
        state, tree = tree_flatten(self.state)
        names = [f"state {index}" for index in range(len(state))]

        def step(inputs: Values) -> Values:
            states = tree_unflatten([inputs.get(name) for name in names], tree)
            sent, after = {k: inputs[k] for k in before}, {k: inputs[following(k)] for k in values}
            for index, transform in enumerate(self.transforms):
                states[index], after = transform.step(states[index], sent, after)
            return after | _named(names, tree_flatten(states)[0])

        inputs = before | {following(k): v for k, v in values.items()} | _named(names, state)
        after = compiler.run(_TRANSFORMS, step, inputs)
        self.state = tree_unflatten([after.pop(name, None) for name in names], tree)
        return after

    def statistics(self) -> Statistics:
        return {stage: cloned(module.state_dict()) for stage, module in self._modules.items()}

    def load_statistics(self, statistics: Statistics) -> None:
        """Loads running statistics, or raises a Fault if they do not fit the transforms."""
        for stage, module in self._modules.items():
            if state := statistics.get(stage):
                if any(_is_per_env(part) for part in module.modules()):
                    state = _for_envs(state, self._envs)
                with refusing_mismatch():
                    module.load_state_dict(state)

    def freeze(self) -> None:
        """Stops updating the running statistics."""
        for module in self._modules.values():
            for part in normalisers(module):
                part.freeze()

    def pool_statistics(self) -> None:
        """Merges all processes' statistics, with a transform's `pool` method or as their mean."""
        if world_size() == 1:
            return
        for module in self._modules.values():
            if pool := getattr(module, "pool", None):
                pool()
            elif normalisers(module):
                module.load_state_dict(_averaged(module.state_dict()))

    def _repeat(self, stop: int, step: Values) -> Values:
        return self.step(step, self.step_env(step), stop)

    def _trace_reset(self, stage: str, values: Values) -> None:
        if self._trace and not self._has_stepped:
            self._trace.observe(stage, values, filter(is_carried, self._trace.keys(stage)))

    def _trace_step(self, stage: str, before: Values, after: Values) -> None:
        if self._trace and not self._has_stepped:
            self._trace.observe(stage, before | {following(k): v for k, v in after.items()})


class Preprocessor:
    """Moves data to the networks' device, and applies stateless transforms to it."""

    def __init__(self, steps: Iterable[Step], device: torch.device) -> None:
        self.device = device
        self._transforms = {step.stage: _adapted(build_transform(step)) for step in steps}
        for transform in self._transforms.values():
            tolerate_missing_keys(transform.to(device))

    def __call__(
        self, data: TensorDictBase, report: Callable[[str, TensorDictBase], Any] | None = None
    ) -> TensorDictBase:
        """Returns the moved and transformed data. Calls `report(stage, data)` after each stage."""
        data = data if self.device.type == "cpu" else data_on(data, self.device)
        data = data.copy() if self._transforms else data
        for stage, transform in self._transforms.items():
            after: Any = data.pop(NEXT, None)
            data = transform.apply_to(data)
            if after is not None:
                data.set(NEXT, transform.apply_to(after))
            if report:
                report(stage, data)
        return data


def build_transform(step: Step) -> Any:
    """Builds the `StepTransform` or TorchRL transform for one of the Plan's transform entries."""
    try:
        transform = build(step.recipe)
    except Fault as fault:
        raise Fault(*(error.within(step.stage) for error in fault.diagnostics)) from fault
    if isinstance(transform, StepTransform):
        name = type(transform).__name__
        if step.is_pure and not transform.is_stateless:
            message = f"`{name}` overrides `step`, but its component is declared as stateless"
            raise Fault(CANNOT_BUILD(message, step.stage, help="set `stateless = False` there"))
        if normalisers(transform) and not transform.state_dict():
            message = f"`{name}` has a `freeze` method, but no statistics in its `state_dict`"
            raise Fault(CANNOT_BUILD(message, step.stage, help="keep them with `register_buffer`"))
    return transform


def normalisers(transform: nn.Module) -> list[Any]:
    """Returns the submodules that keep running statistics: those with a `freeze` method."""
    return [part for part in transform.modules() if callable(getattr(part, "freeze", None))]


def tolerate_missing_keys(transform: StepTransform) -> None:
    """Makes a wrapped TorchRL transform skip keys that its input lacks, rather than raise."""
    if isinstance(transform, TorchRlAdapter):
        transform.transform.set_missing_tolerance(True)


def _named(names: Iterable[str], leaves: Iterable[Any]) -> Values:
    return {name: leaf for name, leaf in zip(names, leaves, strict=True) if leaf is not None}


def _adapted(module: Any) -> StepTransform:
    return module if isinstance(module, StepTransform) else TorchRlAdapter(module)


def _is_per_env(module: nn.Module) -> bool:
    return isinstance(module, VecNormV2) and not module.reduce_batch_dims


def _for_envs(state: Any, envs: int) -> Any:
    """Repeats or trims per-env statistics to fit another number of envs."""
    if isinstance(state, Mapping):
        return {name: _for_envs(item, envs) for name, item in state.items()}
    return state[torch.arange(envs) % len(state)] if state.ndim else state


def _averaged(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {name: _averaged(item) for name, item in state.items()}
    is_float = isinstance(state, Tensor) and state.is_floating_point()
    return mean_over_processes(state) if is_float else state
