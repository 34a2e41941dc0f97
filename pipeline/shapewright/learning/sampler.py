"""Minibatches from a buffer, ready for the networks."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.chain import Preprocessor
from shapewright.backend.collectives import max_over_processes
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.trace import Trace
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.buffer.rows import SampledRows
from shapewright.shapes.keys import BURN_IN, HIDDEN, INDEX, NEXT, VALID, group_of


class LazyMinibatch(NamedTuple):
    """A minibatch that is not read yet: its row indices, and the function that reads them."""

    rows: dict[str, Tensor]
    read: Callable[[Mapping[str, Tensor]], TensorDictBase]


class BatchSampler:
    """Samples a buffer's minibatches, moves them to the networks' device and transforms them."""

    def __init__(
        self,
        buffer: ShapeSafeBuffer,
        groups: Collection[str],
        preprocess: Preprocessor,
        trace: Trace,
        stopwatch: Stopwatch,
        renormalise: Callable[[TensorDictBase], TensorDictBase] | None = None,
        burn_in: int = 0,
    ) -> None:
        self._buffer, self._groups, self._preprocess = buffer, groups, preprocess
        self._trace, self._stopwatch, self._is_traced = trace, stopwatch, False
        self._renormalise, self._burn_in = renormalise, burn_in
        self._can_defer = buffer.has_fixed_memory and preprocess.device.type == "cpu"

    def epoch(self) -> Iterator[TensorDictBase]:
        """Yields minibatches that cover the newest batch once."""
        return map(self._timed_read, self._padded(self._buffer.epoch_rows()))

    def samples(self, count: int) -> Iterator[TensorDictBase]:
        """Yields `count` random minibatches, or none if the buffer holds no living agent."""
        return map(self._timed_read, self._random_rows(count))

    def lazy_epoch(self) -> Iterator[TensorDictBase | LazyMinibatch]:
        """Works like `epoch`, for `GradientLearner.update_lazily`."""
        return map(self._lazy, self._padded(self._buffer.epoch_rows()))

    def lazy_samples(self, count: int) -> Iterator[TensorDictBase | LazyMinibatch]:
        """Works like `samples`, for `GradientLearner.update_lazily`."""
        return map(self._lazy, self._random_rows(count))

    def withheld(self, count: int) -> TensorDictBase | None:
        """Returns up to `count` held-out dataset rows, the same each time. None if it has none."""
        rows = self._buffer.withheld(count)
        return None if rows is None else with_usable_next(self._preprocess(rows), self._groups)

    def prioritize(
        self, sample: TensorDictBase | LazyMinibatch, group: str, errors: Tensor
    ) -> None:
        """Updates a prioritized buffer's priorities from each agent's TD error."""
        if isinstance(sample, TensorDictBase) and INDEX in sample:
            known = sample.select(INDEX, (group, "mask"))
            self._buffer.update_tensordict_priority(known.set((group, "td_error"), errors))

    def _random_rows(self, count: int) -> Iterator[SampledRows]:
        has_living = self._buffer.has_living()
        rows = self._buffer.random_rows if has_living else self._buffer.blank_rows
        return (rows() for _ in range(max_over_processes(count if has_living else 0)))

    def _padded(self, epoch: Iterator[SampledRows]) -> Iterator[SampledRows]:
        """Pads with fully masked minibatches, so that all ranks take the same number of steps."""
        minibatches = list(epoch)
        lacking = max_over_processes(len(minibatches)) - len(minibatches)
        yield from minibatches
        yield from (self._buffer.blank_rows() for _ in range(lacking))

    def _lazy(self, rows: SampledRows) -> TensorDictBase | LazyMinibatch:
        if not self._can_defer or rows.weights is not None:  # priorities need the rows' masks
            return self._timed_read(rows)
        tensors = {name: tensor for name, tensor in rows._asdict().items() if tensor is not None}
        return LazyMinibatch(tensors, self._read)

    def _timed_read(self, rows: SampledRows) -> TensorDictBase:
        with self._stopwatch.measure("buffer"):
            return self._read(rows._asdict())

    def _read(self, rows: Mapping[str, Tensor]) -> TensorDictBase:
        minibatch = self._preprocessed(self._buffer.read(sampled := SampledRows(**rows)))
        if self._burn_in:
            earlier = self._buffer.read(self._buffer.rows_before(sampled, self._burn_in))
            _set_burn_in(minibatch, self._preprocessed(earlier))
        return with_usable_next(minibatch, self._groups)

    def _preprocessed(self, sample: TensorDictBase) -> TensorDictBase:
        sample = self._renormalise(sample) if self._renormalise else sample
        if self._is_traced:
            return self._preprocess(sample)
        self._is_traced = True
        sample = self._preprocess(sample, self._observe)
        self._observe("sample", sample)
        return sample

    def _observe(self, stage: str, sample: TensorDictBase) -> None:
        # Other groups may have buffers of their own.
        keys = [key for key in self._trace.keys(stage) if group_of(key) in (None, *self._groups)]
        self._trace.observe(stage, sample, keys)


def with_usable_next(minibatch: TensorDictBase, groups: Collection[str]) -> TensorDictBase:
    """Completes `minibatch["next"]` so that a network can be run on it. Returns the minibatch.

    Unshared networks need each row's `agent_index` there. A recurrent network needs each slice's
    first step, from which it computes the hidden state at the first next step.
    """
    members = {group: minibatch[group] for group in groups if group in minibatch}
    for group, agents in members.items():
        if "agent_index" in agents:
            minibatch[NEXT, group].set("agent_index", agents["agent_index"])
    if VALID in minibatch and any(HIDDEN in agents for agents in members.values()):
        _set_burn_in(minibatch[NEXT], minibatch.exclude(NEXT)[:, :1])
    return minibatch


def _set_burn_in(slices: TensorDictBase, earlier: TensorDictBase) -> None:
    """Attaches `[slice, count]` earlier steps, as a view that repeats them along `time`."""
    steps = earlier.exclude(NEXT).unsqueeze(1)
    slices.set(BURN_IN, steps.expand(*slices.shape, earlier.shape[1]))
