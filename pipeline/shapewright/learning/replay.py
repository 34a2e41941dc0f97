"""Keeps unnormalised observations in the replay buffer, and normalises them when sampled."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.chain import Statistics, TransformChain, tolerate_missing_keys
from shapewright.acting.transforms import StackFrames, StepTransform
from shapewright.backend.devices import data_on
from shapewright.backend.tensors import Values, discard, leaves, torch_dtype
from shapewright.learning.learners import Learners
from shapewright.shapes import is_float
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import NEXT, group_of, is_carried, is_observation, nested

RAW = "collector"
"""The key under which a collected batch holds its unnormalised observations, for the buffer."""


class Renormaliser:
    """Normalises replayed observations with the current running statistics, not stale ones.

    The buffer holds observations from before transform number `plan.replay.start`. That transform
    and all later ones, including frame stacking, are applied to each sample.
    """

    def __init__(self, learners: Learners) -> None:
        self._learners, self._device, plan = learners, learners.device, learners.plan
        assert plan.replay is not None
        self._start, self._frames = plan.replay.start, plan.replay.frames
        stages = ["env", *(step.stage for step in plan.transforms)]
        self._specs = {
            k: s for k, s in plan.specs(stages[self._start]).items() if is_observation(k)
        }
        self._agents = {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}
        self._chains: dict[int, tuple[TransformChain, Statistics | None]] = {}

    def tap(self, chain: TransformChain) -> None:
        """Modifies `chain` so that each step also has unnormalised observations, under `RAW`."""
        stacks = {
            key: partial(torch.stack, dim=-1 - len(spec.features)) if self._frames > 1 else _only
            for key, spec in self._specs.items()
        }
        stack = StackFrames(stacks, self._frames)
        chain.transforms[self._start] = _Tap(stack, chain.transforms[self._start])

    def to_store(self, batch: TensorDictBase) -> TensorDictBase:
        """Returns a collected batch with its observations replaced by the unnormalised ones."""
        batch = batch.copy()
        for part in (batch, batch[NEXT]):
            _replace_observations(part, leaves(part[RAW]))
        return batch

    def __call__(self, sample: TensorDictBase) -> TensorDictBase:
        """Returns a sample with its observations as the policy would get them now."""
        sample = data_on(sample, self._device).copy()
        agent = next((v for k, v in leaves(sample).items() if k.endswith(".agent_index")), None)
        for part in (sample, sample[NEXT]):
            rows = {
                k: v.flatten(0, part.ndim - 1) for k, v in leaves(part).items() if is_carried(k)
            }
            rows = self._transform(rows) if agent is None else self._transform_agents(rows, agent)
            _replace_observations(part, {k: v.unflatten(0, part.shape) for k, v in rows.items()})
        return sample

    def migrate(self, snapshot: Mapping[str, Any]) -> dict[str, Any]:
        """Undoes the normalisation in the buffer of an old (format 1) checkpoint.

        Such a run has this class only if its last transforms are all `normalize`.
        """
        steps = dict(snapshot["steps"])
        for table in ("columns", "side"):
            values = {key: tensor.to(self._device) for key, tensor in steps[table].items()}
            for transform in reversed(self._chain(1).transforms[self._start :]):
                values = transform.denormalise(values)  # type: ignore[operator]
            for key in values.keys() & self._specs.keys():
                spec, value = self._specs[key], values[key]
                value = value * spec.byte_scale if spec.byte_scale else value
                if not is_float(dtype := spec.stored().dtype):
                    limits = torch.iinfo(torch.uint8 if dtype == "bool" else torch_dtype(dtype))
                    value = value.double().round().clamp(limits.min, limits.max)
                values[key] = value.to(torch_dtype(dtype))
            steps[table] = {key: tensor.cpu() for key, tensor in values.items()}
        return {**snapshot, "steps": steps}

    def _transform_agents(self, rows: Values, agent: Tensor) -> Values:
        """Like `_transform`, for rows of one agent each. `agent` has each row's agent index."""
        teams = {
            key: value[:, None].expand(-1, self._agents[group], *value.shape[1:])
            for key, value in rows.items()
            if (group := group_of(key))
        }
        index = torch.arange(agent.numel(), device=agent.device), agent.flatten()
        return {k: v[index] if group_of(k) else v for k, v in self._transform(rows | teams).items()}

    def _transform(self, rows: Values) -> Values:
        """Returns stored `[row, ...]` observations as the policy reads them, fully transformed."""
        count = len(next(iter(rows.values())))
        for group in set(filter(None, map(group_of, rows))):  # a fixed group's mask is not stored
            everyone = torch.ones(count, self._agents[group], dtype=torch.bool, device=self._device)
            rows = {f"{group}.mask": everyone} | rows
        frames = [rows]
        if self._frames > 1:
            dims = {
                key: -1 - len(spec.features) for key, spec in self._specs.items() if key in rows
            }
            stacks = {key: rows[key].unbind(dim) for key, dim in dims.items()}
            frames = [rows | {key: stacks[key][t] for key in stacks} for t in range(self._frames)]
        for transform in self._chain(count).transforms[self._start :]:
            if isinstance(transform, StackFrames):
                ends = range(transform.n, len(frames) + 1)
                frames = [transform.join(frames[end - transform.n : end]) for end in ends]
            else:
                frames = list(map(transform.forward, frames))
        return {key: value for key, value in frames[-1].items() if is_observation(key)}

    def _chain(self, rows: int) -> TransformChain:
        """Returns a cached transform chain for `rows` rows, frozen at the current statistics."""
        if rows not in self._chains:
            chain = TransformChain(self._learners.plan.for_envs(rows), device=self._device)
            for transform in chain.transforms:
                tolerate_missing_keys(transform)
            self._chains[rows] = chain, None
        chain, loaded = self._chains[rows]
        if loaded is not (statistics := self._learners.statistics):
            chain.load_statistics(statistics)
            chain.freeze()
            self._chains[rows] = chain, statistics
        return chain


class _Tap(StepTransform):
    """Wraps a transform, and also outputs its last few input observations, under `RAW`."""

    def __init__(self, stack: StackFrames, transform: StepTransform) -> None:
        super().__init__()
        self.stack, self.transform = stack, transform

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        frames, inner = state or (None, None)
        frames, stacked = self.stack.reset(frames, values, reset_mask)
        inner, values = self.transform.reset(inner, values, reset_mask)
        return (frames, inner), values | self._raw(stacked)

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        frames, stacked = self.stack.step(state[0], before, values)
        inner, values = self.transform.step(state[1], before, values)
        return (frames, inner), values | self._raw(stacked)

    def inverse(self, values: Values) -> Values:
        return self.transform.inverse(values)

    def _raw(self, stacked: Values) -> Values:
        return {f"{RAW}.{key}": stacked[key] for key in self.stack.functions}


def _only(frames: list[Tensor]) -> Tensor:
    return frames[0]


def _replace_observations(data: TensorDictBase, observations: Values) -> None:
    for key in filter(is_observation, leaves(data)):
        discard(data, key)
    for key, value in observations.items():
        data.set(nested(key), value)
