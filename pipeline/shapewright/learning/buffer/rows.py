"""Adapts the buffer's `Ring` to TorchRL's `Storage` and `Writer` interfaces."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import RoundRobinWriter, Storage

from shapewright.backend.tensors import TreeCache, leaves, nest
from shapewright.learning.buffer.ring import Ring
from shapewright.learning.buffer.windows import Window, read_ahead
from shapewright.shapes import BATCH, TIME, Axis
from shapewright.shapes.batches import Sampling, agent_axes
from shapewright.shapes.keys import INDEX, VALID, WEIGHT, group_of

_FILE = "ring.pt"
_FORMAT = 1


class SampledRows(NamedTuple):
    """A minibatch's buffer indices, a `valid` mask that is False for filler, and loss weights."""

    rows: Tensor
    valid: Tensor | None = None
    weights: Tensor | None = None


class RowStorage(Storage):
    """A TorchRL storage that reads from a ring.

    A row is a frame or, given a `group`, one agent's part of a frame: `frame * agents + agent`.
    """

    def __init__(self, ring: Ring, group: str | None, window: Window | None) -> None:
        self.ring, self.group, self._window = ring, group, window
        self.device = ring.device
        self.agents = agent_axes(ring.specs)[group].size if group else 1
        self._tree = TreeCache(partial(Sampling.of, specs=ring.specs))
        # Without `compilable` its counters are semaphores, which leak if the process is killed.
        super().__init__(len(ring.successor) * self.agents, compilable=True)

    def __len__(self) -> int:
        return len(self.ring) * self.agents

    def rows(self, frames: Tensor) -> Tensor:
        agents = torch.arange(self.agents, device=self.device)
        return (frames.reshape(-1, 1) * self.agents + agents).flatten()

    def is_live(self, rows: Tensor, *, withheld: bool = False) -> Tensor:
        """Returns which buffer indices can be sampled: not a dead agent's, and not held out.

        With `withheld`, only indices in the held-out validation set are True.
        """
        mask = self.ring.columns.get(f"{self.group}.mask")
        alive = torch.ones_like(rows) if mask is None else mask.reshape(self.max_size)[rows]
        if self.ring.has_held_out or withheld:
            return alive.bool() & ((self.ring.episode[rows // self.agents] < 0) == withheld)
        return alive.bool()

    def living(self, *, withheld: bool = False) -> Tensor:
        rows = torch.arange(len(self), device=self.device)
        return self.is_live(rows, withheld=withheld).nonzero()[:, 0]

    def cached(self, name: Hashable, rows: Callable[[], Tensor]) -> Tensor:
        """Returns the buffer indices that `rows()` computes, cached until the next write."""
        if name not in self.ring.row_cache:
            self.ring.row_cache[name] = rows()
        return self.ring.row_cache[name]

    def get(self, index: Any) -> TensorDictBase:
        if isinstance(index, tuple):
            return self._read(SampledRows(*index))
        if isinstance(index, slice):
            index = torch.arange(len(self))[index]
        rows = torch.as_tensor(index, device=self.device)
        if not self.contains(rows):
            raise IndexError(f"the buffer holds {len(self)} rows")
        flat = torch.where(rows < 0, rows + len(self), rows).flatten()
        return self._read(SampledRows(flat)).reshape(rows.shape)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        raise TypeError("rows share their observations, so they are written only by `extend`")

    def contains(self, item: Any) -> bool:
        rows = torch.as_tensor(item)
        return bool(((-len(self) <= rows) & (rows < len(self))).all())

    def state_dict(self) -> dict[str, Any]:
        return {"format_version": _FORMAT, **self.ring.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict.get("format_version") != _FORMAT:
            raise ValueError(f"this is not a buffer's state of format {_FORMAT}")
        self.ring.load_state_dict(state_dict)

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(exist_ok=True)
        torch.save(self.state_dict(), Path(path, _FILE))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(torch.load(Path(path, _FILE), map_location="cpu", weights_only=True))

    def _empty(self) -> None:
        self.ring.clear()

    def _read(self, sample: SampledRows) -> TensorDictBase:
        rows = sample.rows.flatten()
        frames, agents = (rows // self.agents, rows % self.agents) if self.group else (rows, None)
        if self._window is None:
            tensors = self.ring.read(frames, agents)
        else:
            tensors = read_ahead(self.ring, frames, agents, self._window)
        if agents is not None:
            tensors[f"{self.group}.agent_index"] = agents
        if sample.weights is not None:
            tensors |= {INDEX: rows, WEIGHT: sample.weights}
        if sample.valid is not None:
            # Padding is marked as dead, so that masking out dead agents also masks out padding.
            for key, tensor in tensors.items():
                if key in (f"{group_of(key)}.mask", f"{group_of(key)}.acting"):
                    tensor[~sample.valid.flatten()] = False
                tensors[key] = tensor.unflatten(0, sample.rows.shape)
            tensors[VALID] = sample.valid
        axes = tuple(map(Axis, (BATCH, TIME), sample.rows.shape))
        is_prioritized, is_n_step = sample.weights is not None, self._window is not None
        sampling = Sampling(axes, bool(self.group), is_prioritized, is_n_step)
        return nest(tensors, self._tree(sampling))


class RowWriter(RoundRobinWriter):
    """A TorchRL writer that appends an `[env, time]` batch to the `Ring`, and returns its rows."""

    _storage: RowStorage

    def extend(self, data: Any) -> Tensor:
        rows = self._storage.rows(self._storage.ring.append(leaves(data)))
        self._write_count += len(rows)
        return rows
