"""What an algorithm's torch code implements, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.component import Learning
from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.envs.transforms import Preprocessor
from shapewright.runtime.policies.networks import GroupNetwork
from shapewright.runtime.stopwatch import Stopwatch
from shapewright.runtime.trace import Trace
from shapewright.shapes import Spec
from shapewright.shapes.keys import INDEX, group_of, nested


@dataclass
class Progress:
    total_frames: int
    frames_per_batch: int
    frames: int = 0
    """Those of the batches that have been collected whole."""


@dataclass(frozen=True)
class LearnerContext:
    """One group's part of the Plan, made live."""

    group: str
    agents: int
    action: Spec
    """One agent's action, without batch axes."""
    learning: Learning
    device: torch.device
    read: Callable[[TensorDictBase], TensorDictBase]
    """Gives collected data as the networks read it. Samples and the policy's input already are."""
    trace: Trace
    progress: Progress
    agent_rows: bool

    def key(self, name: str) -> Any:
        return nested(f"{self.group}.{name}")

    def network(self, name: str, *, writes: str, shared: bool) -> GroupNetwork:
        """Builds a planned network: one for all agents if `shared`, or else one for each."""
        copies = 1 if shared else self.agents
        network = GroupNetwork(self.group, self.learning.networks[name], writes, copies)
        if self.agent_rows and not shared:
            network.in_keys = [*network.in_keys, self.key("agent_index")]
        return network.to(self.device)

    def trace_loss(self, tensors: Mapping[str, Tensor]) -> None:
        """Reports the planned `terms` and `losses` of an update, by name within the group."""
        named = {f"{self.group}.{name}": tensor for name, tensor in tensors.items()}
        self.trace.observe("loss", named, [*self.learning.terms, *self.learning.losses])


class BatchSampler:
    """A buffer's samples, ready for the networks."""

    def __init__(
        self,
        buffer: ShapeSafeBuffer,
        groups: Collection[str],
        read: Preprocessor,
        trace: Trace,
        watch: Stopwatch,
    ) -> None:
        self._watch = watch
        self._buffer = buffer
        self._groups = groups
        self._read = read
        self._trace = trace
        self._is_traced = False

    def epoch(self) -> Iterator[TensorDictBase]:
        """Covers the newest batch once."""
        return self._timed(self._buffer.epoch())

    def samples(self, count: int) -> Iterator[TensorDictBase]:
        """Drawn one by one, so that each sees the last one's priorities. None if all are dead."""
        return self._timed(self._buffer.sample() for _ in range(count * self._buffer.has_living()))

    def withheld(self, count: int) -> TensorDictBase | None:
        """Up to `count` of a dataset's held-out rows: always the same ones."""
        rows = self._buffer.withheld(count)
        return None if rows is None else self._read(rows)

    def prioritize(self, sample: TensorDictBase, group: str, errors: Tensor) -> None:
        """Tells a prioritized buffer each agent's error."""
        if INDEX in sample:
            known = sample.select(INDEX, (group, "mask"))
            self._buffer.update_tensordict_priority(known.set((group, "td_error"), errors))

    def _timed(self, samples: Iterator[TensorDictBase]) -> Iterator[TensorDictBase]:
        while True:
            with self._watch.on("buffer"):
                if (sample := next(samples, None)) is None:
                    return
                sample = self._ready(sample)
            yield sample

    def _ready(self, sample: TensorDictBase) -> TensorDictBase:
        if self._is_traced:
            return self._read(sample)
        self._is_traced = True
        sample = self._read(sample, self._observe)
        self._observe("sample", sample)
        return sample

    def _observe(self, stage: str, sample: TensorDictBase) -> None:
        # Other groups may have buffers of their own.
        due = [key for key in self._trace.keys(stage) if group_of(key) in (None, *self._groups)]
        self._trace.observe(stage, sample, due)


class Learner(ABC):
    """How one group acts and learns."""

    @abstractmethod
    def act(self, seen: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        """The `action` and the planned `acts` for one step, by name within the group.

        It gives its best action, and draws no random number, unless it is to `explore`.
        """

    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """The planned `stores` that are not in a collected `[env, time]` batch yet."""
        return {}

    @abstractmethod
    def learn(self, feed: BatchSampler) -> Mapping[str, float]:
        """Updates the networks after a batch has been stored. Returns metrics by name."""

    def assess(self, sample: TensorDictBase) -> Mapping[str, Tensor]:
        """Offline, its losses on held-out rows. It learns nothing from them."""
        return {}

    @abstractmethod
    def parts(self) -> Mapping[str, nn.Module | torch.optim.Optimizer]:
        """All that changes as it learns, under the names that checkpoints keep it by."""

    def state_dict(self) -> dict[str, Any]:
        return {
            name: _weights(part) if isinstance(part, nn.Module) else part.state_dict()
            for name, part in self.parts().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self.parts().items():
            if not isinstance(part, nn.Module):
                part.load_state_dict(deepcopy(state[name]))
                continue
            for key, tensor in _weights(part).items():
                if (saved := state[name][key]).shape != tensor.shape:
                    raise ValueError(f"`{key}` is {list(saved.shape)}, not {list(tensor.shape)}")
                tensor.copy_(saved)


def _weights(module: nn.Module) -> dict[str, Tensor]:
    """The tensors themselves. A TorchRL loss shares them with the networks that act."""
    found = chain(module.named_parameters(), module.named_buffers())
    return {key: tensor.detach() for key, tensor in found if not tensor.is_meta}
