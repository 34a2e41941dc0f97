"""Keeps replay observations unnormalised, and normalises samples with the current statistics."""

from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.chain import TransformChain, tolerate_missing_keys
from shapewright.acting.transforms import StackFrames, StepTransform
from shapewright.backend.devices import data_on
from shapewright.backend.tensors import Values, discard, leaves, torch_dtype
from shapewright.learning.learners import Learners
from shapewright.shapes import is_float
from shapewright.shapes.keys import NEXT, group_of, nested

RAW = "collector"
"""The key under which a collected batch holds unnormalised observations for the replay buffer."""


class Renormaliser:
    """Applies the transforms of `plan.replay` to a buffer's samples, with the current statistics.

    If they stack frames, the buffer holds the last `plan.replay.frames` observations of each row.
    """

    def __init__(self, learners: Learners) -> None:
        self._learners, plan = learners, learners.plan
        assert plan.replay is not None
        self._replay, self._group_sizes = plan.replay, plan.group_sizes
        specs = plan.specs(["env", *(step.stage for step in plan.transforms)][plan.replay.start])
        self._specs = {key: spec for key, spec in specs.items() if key in plan.replay.keys}
        self._history_dims = {key: -1 - len(spec.features) for key, spec in self._specs.items()}
        self._chain = TransformChain(plan, device=learners.device)
        self._transforms = self._chain.transforms[plan.replay.start :]
        for transform in self._transforms:
            tolerate_missing_keys(transform)
        self._chain.freeze()

    def tap(self, chain: TransformChain) -> None:
        """Makes `chain` also output the unnormalised observations, for the replay buffer."""
        start, frames = self._replay.start, self._replay.frames
        joins: dict[str, Any] = {
            key: partial(torch.stack, dim=dim) if frames > 1 else itemgetter(0)
            for key, dim in self._history_dims.items()
        }
        chain.transforms[start] = _Tap(StackFrames(joins, frames), chain.transforms[start])

    def to_store(self, batch: TensorDictBase) -> TensorDictBase:
        """Returns a collected batch with the raw observations in place of the transformed ones."""
        batch = batch.copy()
        for part in (batch, batch[NEXT]):
            self._replace(part, leaves(part[RAW]))
        return batch

    def __call__(self, sample: TensorDictBase) -> TensorDictBase:
        """Returns a sample with its observations as the policy would get them now."""
        sample = data_on(sample, self._learners.device).copy()
        agent = next((v for k, v in leaves(sample).items() if k.endswith(".agent_index")), None)
        for part in (sample, sample[NEXT]):
            rows = {
                k: v.flatten(0, part.ndim - 1) for k, v in leaves(part).items() if k in self._specs
            }
            rows = self._transform(rows) if agent is None else self._transform_agents(rows, agent)
            self._replace(part, {key: rows[key].unflatten(0, part.shape) for key in rows})
        return sample

    def migrate(self, snapshot: Mapping[str, Any]) -> dict[str, Any]:
        """Converts a format 1 checkpoint's buffer, which was stored normalised, to raw values.

        This requires that all the transforms to undo are `normalize`.
        """
        self.load_statistics()
        steps, device = dict(snapshot["steps"]), self._learners.device
        for table in ("columns", "side"):
            values = {k: v.to(device) for k, v in steps[table].items() if k in self._specs}
            for transform in reversed(self._transforms):
                values = transform.denormalise(values)  # type: ignore[operator]
            for key, value in values.items():
                value = value * (self._specs[key].byte_scale or 1)
                if not is_float(dtype := self._specs[key].stored().dtype):
                    limits = torch.iinfo(torch.uint8 if dtype == "bool" else torch_dtype(dtype))
                    value = value.round().clamp(limits.min, limits.max)
                steps[table] = {**steps[table], key: value.to("cpu", torch_dtype(dtype))}
        return {**snapshot, "steps": steps}

    def _transform_agents(self, rows: Values, agent: Tensor) -> Values:
        """Transforms a batch in which each entry is one agent, whose index is given in `agent`.

        Some transforms depend on that index, so the entries are first packed into full teams.
        """
        result = self._transform({key: rows[key] for key in rows if not group_of(key)})
        agent, teams = agent.flatten(), {}
        for key in filter(group_of, rows):
            agents = torch.arange(self._group_sizes[str(group_of(key))], device=agent.device)
            team = (agent[:, None] == agents).cumsum(0).gather(1, agent[:, None])[:, 0] - 1
            teams[key] = rows[key].new_zeros(int(team.max()) + 1, len(agents), *rows[key].shape[1:])
            teams[key][team, agent] = rows[key]
        return result | {key: value[team, agent] for key, value in self._transform(teams).items()}

    def _transform(self, rows: Values) -> Values:
        """Runs the normalising transform, and those after it, on a batch of stored observations."""
        if not rows:
            return {}
        masks = {  # they give `agent_id` its shape
            f"{group}.mask": rows[key].new_ones(rows[key].shape[:2], dtype=torch.bool)
            for key in rows
            if (group := group_of(key))
        }
        frames = [rows | masks]
        if self._replay.frames > 1:
            stacks = [rows[key].unbind(self._history_dims[key]) for key in rows]
            frames = [dict(zip(rows, f, strict=True)) | masks for f in zip(*stacks, strict=True)]
        for transform in self._transforms:
            if not isinstance(transform, StackFrames):
                frames = list(map(transform.forward, frames))
            elif transform.functions.keys() & frames[0].keys() & {*self._replay.keys}:
                ends = range(transform.n, len(frames) + 1)
                frames = [transform.join(frames[end - transform.n : end]) for end in ends]
        return {key: value for key, value in frames[-1].items() if key in self._replay.keys}

    def _replace(self, data: TensorDictBase, observations: Values) -> None:
        for key in leaves(data).keys() & self._replay.keys:
            discard(data, key)
        for key, value in observations.items():
            data.set(nested(key), value)

    def load_statistics(self) -> None:
        """Copies the run's current statistics into the transforms that samples pass through."""
        self._chain.load_statistics(self._learners.statistics)


class _Tap(StepTransform):
    """Wraps a transform, and also outputs its latest input observations for the replay buffer."""

    def __init__(self, stack: StackFrames, transform: StepTransform) -> None:
        super().__init__()
        self.stack, self.transform = stack, transform

    @property
    def has_fixed_state(self) -> bool:
        return self.transform.has_fixed_state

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
