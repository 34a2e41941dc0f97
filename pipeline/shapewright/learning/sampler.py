"""Minibatches from a buffer, ready for the networks."""

from collections.abc import Callable, Collection, Iterator

from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.chain import Preprocessor
from shapewright.backend.collectives import max_over_processes, world_size
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.trace import Trace
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.shapes.keys import INDEX, group_of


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
    ) -> None:
        self._buffer, self._groups, self._preprocess = buffer, groups, preprocess
        self._trace, self._stopwatch, self._is_traced = trace, stopwatch, False
        self._renormalise = renormalise

    def epoch(self) -> Iterator[TensorDictBase]:
        """Yields minibatches that cover the newest batch once."""
        return self._timed(self._padded(self._buffer.epoch()))

    def samples(self, count: int) -> Iterator[TensorDictBase]:
        """Yields `count` random minibatches, or none if the buffer holds no living agent."""
        has_living = self._buffer.has_living()
        sample = self._buffer.sample if has_living else self._buffer.blank
        return self._timed(sample() for _ in range(max_over_processes(count if has_living else 0)))

    def withheld(self, count: int) -> TensorDictBase | None:
        """Returns up to `count` held-out dataset rows, the same each time. None if it has none."""
        rows = self._buffer.withheld(count)
        return None if rows is None else self._preprocess(rows)

    def prioritize(self, sample: TensorDictBase, group: str, errors: Tensor) -> None:
        """Updates a prioritized buffer's priorities from each agent's TD error."""
        if INDEX in sample:
            known = sample.select(INDEX, (group, "mask"))
            self._buffer.update_tensordict_priority(known.set((group, "td_error"), errors))

    def _padded(self, epoch: Iterator[TensorDictBase]) -> Iterator[TensorDictBase]:
        """Pads with fully masked minibatches, so that all ranks take the same number of steps."""
        if world_size() == 1:
            yield from epoch
            return
        minibatches = list(epoch)
        lacking = max_over_processes(len(minibatches)) - len(minibatches)
        yield from minibatches
        yield from (self._buffer.blank() for _ in range(lacking))

    def _timed(self, samples: Iterator[TensorDictBase]) -> Iterator[TensorDictBase]:
        while True:
            with self._stopwatch.measure("buffer"):
                if (sample := next(samples, None)) is None:
                    return
                sample = self._preprocessed(sample)
            yield sample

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
