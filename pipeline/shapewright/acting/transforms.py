"""Puts the Plan's transforms on an env, and on samples."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv, VecNormV2

from shapewright.acting.opponents.lineup import Lineup
from shapewright.backend.collectives import mean_over_processes, world_size
from shapewright.backend.devices import data_on
from shapewright.backend.tensors import Values, discard, leaves, quick_view
from shapewright.backend.torchrl_specs import composite
from shapewright.backend.trace import Trace
from shapewright.building import build, direct
from shapewright.diagnostics import Fault
from shapewright.plan import Plan, Step
from shapewright.shapes import Specs
from shapewright.shapes.keys import HIDDEN, NEXT, NEXT_HIDDEN, following, is_carried, nested
from shapewright.targets import importing_from

History = Callable[[tuple[str, ...], Tensor, int], list[Tensor]]
"""Takes a key, its newest value and a count. Returns so many of its last values, oldest first."""


class Stateless(Transform):
    """A transform that does the same to a reset, a step and a sample: `forward`."""

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        result: TensorDictBase = self.forward(next_tensordict)
        return result

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._call(tensordict_reset)


class MapKeys(Stateless):
    """A transform that maps some keys.

    Replaces each key's tensor by a function of it. A sample of one group lacks the others.
    """

    def __init__(self, functions: Mapping[str, Callable[[Tensor], Tensor]]) -> None:
        super().__init__()
        self.functions = {nested(key): direct(function) for key, function in functions.items()}
        self._by_key = dict(zip(functions, self.functions.values(), strict=True))

    def map_values(self, values: Values) -> Values:
        """Returns what `forward` would, by dotted key."""
        mapped = {
            key: quick_view(function(torch.as_tensor(values[key])))
            for key, function in self._by_key.items()
            if key in values
        }
        return values | mapped

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for key, function in self.functions.items():
            if (tensor := tensordict.get(key, None)) is not None:
                tensordict.set(key, function(tensor))
        return tensordict


class FixedPlayers(Stateless):
    """The last transform. It adds the fixed players' actions to a step, and hides their seats.

    To a learner they are absent, so whatever leaves out dead agents leaves them out too: losses,
    mixers, critics' inputs and samplers.
    """

    def __init__(self, lineup: Lineup) -> None:
        super().__init__()
        self._lineup = lineup

    def map_values(self, values: Values) -> Values:
        return values | self._lineup.hidden(values)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for key, tensor in self._lineup.hidden(leaves(tensordict)).items():
            tensordict.set(nested(key), tensor)
        return tensordict

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        for key, action in self._lineup.actions(leaves(tensordict)).items():
            tensordict.set(nested(key), torch.as_tensor(action, device=tensordict.device))
        return tensordict


class StageObserver(Transform):
    """A transform after each stage, which gives TorchRL its specs and the trace its tensors."""

    def __init__(self, stage: str, before: Specs, after: Specs, trace: Trace) -> None:
        super().__init__()
        self._stage = stage
        self._seen = {key: spec for key, spec in after.items() if is_carried(key)}
        self._gone = [key for key in before if key not in after]
        self._trace = trace
        self._has_stepped = False

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        for key in self._gone:
            discard(observation_spec, key)
        _overlay(observation_spec, composite(self._seen))
        return observation_spec

    def observe_reset(self, values: TensorDictBase | Values) -> None:
        self._trace.observe(self._stage, values, self._seen)

    def observe_step(self, before: Values, after: Values) -> None:
        if not self._has_stepped:
            self._has_stepped = True
            self._trace.observe(self._stage, before | {following(k): v for k, v in after.items()})

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self.observe_reset(tensordict_reset)
        return tensordict_reset

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        if not self._has_stepped:
            self.observe_step(leaves(tensordict), leaves(next_tensordict))
        return next_tensordict


class RecurrentState(Transform):
    """Carries what a recurrent policy writes to its next step, and clears it at a reset."""

    def __init__(self, specs: Specs) -> None:
        super().__init__()
        self._specs = specs

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        _overlay(observation_spec, composite(self._specs))
        return observation_spec

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        for key, spec in self._specs.items():
            device = tensordict_reset.get("done").device
            tensordict_reset.set(nested(key), torch.zeros(spec.shape, device=device))
        return tensordict_reset

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        for group, _ in map(nested, self._specs):
            own = tensordict.get(group)
            next_tensordict.set((group, HIDDEN), own.get(NEXT_HIDDEN, own.get(HIDDEN)))
        return next_tensordict


def _overlay(spec: Composite, planned: Composite) -> None:
    """Unlike `Composite.update`, lets a leaf take the place of a node, or a node that of a leaf."""
    for name, new in planned.items():
        old = spec.get(name, None)
        if isinstance(old, Composite) and isinstance(new, Composite):
            _overlay(old, new)
        else:
            spec[name] = new if spec.device is None else new.to(spec.device)


class _PlannedEnv(TransformedEnv):
    def _step_proc_data(self, next_tensordict_out: TensorDictBase) -> TensorDictBase:
        """TorchRL would reshape rewards and add flags here. The trace has both as planned."""
        return next_tensordict_out


def transformed(
    env: EnvBase, plan: Plan, trace: Trace, lineup: Lineup | None = None
) -> TransformedEnv:
    before = plan.specs("env")
    chain: list[Transform] = [StageObserver("env", before, before, trace)]
    for step in plan.transforms:
        after = plan.specs(step.stage)
        with importing_from(plan.folders):
            chain += [built_transform(step), StageObserver(step.stage, before, after, trace)]
        before = after
    states = {k: spec for k, spec in plan.specs("policy").items() if nested(k)[1:] == (HIDDEN,)}
    chain += [RecurrentState(states)] if states else []
    chain += [FixedPlayers(lineup)] if lineup else []
    return _PlannedEnv(env, Compose(chain).to(env.device or "cpu"))


def steps_of(env: TransformedEnv, plan: Plan) -> dict[str, Transform]:
    """The Plan's own transforms on an env, by stage."""
    chain: Any = env.transform
    return {step.stage: chain[1 + 2 * place] for place, step in enumerate(plan.transforms)}


def statistics_of(env: TransformedEnv, plan: Plan) -> dict[str, Any]:
    """What the transforms have gathered."""
    return {stage: dict(each.state_dict()) for stage, each in steps_of(env, plan).items()}


def pool_statistics(env: TransformedEnv, plan: Plan) -> None:
    """Gives every process the statistics of all: by a transform's own `pool`, or as their mean."""
    for transform in steps_of(env, plan).values() if world_size() > 1 else ():
        if pool := getattr(transform, "pool", None):
            pool()
        elif gatherers(transform):
            transform.load_state_dict(_averaged(transform.state_dict()))


def _averaged(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {name: _averaged(item) for name, item in state.items()}
    is_real = isinstance(state, Tensor) and state.is_floating_point()
    return mean_over_processes(state) if is_real else state


def load_statistics(env: TransformedEnv, plan: Plan, statistics: Mapping[str, Any]) -> None:
    for stage, transform in steps_of(env, plan).items():
        if state := statistics.get(stage):
            if any(
                isinstance(m, VecNormV2) and not m.reduce_batch_dims for m in transform.modules()
            ):
                state = _for_envs(state, plan.envs)
            transform.load_state_dict(state)


def _for_envs(state: Any, envs: int) -> Any:
    """Returns statistics that are kept for each env, dealt out to another number of envs."""
    if isinstance(state, Mapping):
        return {name: _for_envs(item, envs) for name, item in state.items()}
    return state[torch.arange(envs) % len(state)] if state.ndim else state


def gatherers(transform: Transform) -> list[Any]:
    """The parts of a transform that gather statistics. As in TorchRL, they have a `freeze`."""
    return [each for each in transform.modules() if callable(getattr(each, "freeze", None))]


def freeze(env: TransformedEnv) -> None:
    for each in gatherers(env.transform):
        each.freeze()


class Preprocessor:
    """Makes data ready for the networks: on their device, and through stateless `steps`."""

    def __init__(self, steps: Iterable[Step], device: torch.device) -> None:
        self._device = device
        self._chain = {step.stage: built_transform(step).to(device) for step in steps}
        for transform in self._chain.values():
            transform.set_missing_tolerance(True)  # a sample of one group lacks the others' keys

    def __call__(
        self, data: TensorDictBase, report: Callable[[str, TensorDictBase], Any] | None = None
    ) -> TensorDictBase:
        """Returns `data` itself if there is nothing to do. `report` is given each stage."""
        data = data if self._device.type == "cpu" else data_on(data, self._device)
        data = data.copy() if self._chain else data
        for stage, transform in self._chain.items():
            after = data.pop(NEXT, None)
            data = transform(data)
            if after is not None:
                data.set(NEXT, transform(after))
            if report:
                report(stage, data)
        return data


def built_transform(step: Step) -> Transform:
    try:
        transform: Transform = build(step.recipe)
    except Fault as fault:
        raise Fault(*(each.within(step.stage) for each in fault.diagnostics)) from fault
    return transform
