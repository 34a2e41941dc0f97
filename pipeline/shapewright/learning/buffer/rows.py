"""The ring as TorchRL sees it: a storage of rows, and its writer."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import RoundRobinWriter, Storage

from shapewright.backend.tensors import Tree, leaves, nest
from shapewright.learning.buffer.ring import Ring
from shapewright.learning.buffer.windows import Window, read_ahead
from shapewright.shapes import BATCH, TIME, Axis
from shapewright.shapes.batches import Sampling, agent_axes
from shapewright.shapes.keys import INDEX, VALID, WEIGHT, group_of

_FILE = "ring.pt"
_FORMAT = 1


class SampledRows(NamedTuple):
    """What a sampler picks. The storage puts all of it into the sample, ahead of any transform."""

    rows: Tensor
    valid: Tensor | None = None
    """Which rows are no padding."""
    weights: Tensor | None = None


class RowStorage(Storage):
    """A TorchRL storage of the ring's rows.

    A row is a frame or, given a `group`, one agent's part of it: `frame * agents + agent`.
    """

    def __init__(self, ring: Ring, group: str | None, window: Window | None) -> None:
        self._window = window
        self.ring = ring
        self.group = group
        self.device = ring.device
        self.agents = agent_axes(ring.specs)[group].size if group else 1
        self._trees: dict[Sampling, Tree] = {}
        # Otherwise its counters are semaphores, of which Python complains if a process is killed.
        super().__init__(len(ring.successor) * self.agents, compilable=True)

    def __len__(self) -> int:
        return len(self.ring) * self.agents

    def rows(self, frames: Tensor) -> Tensor:
        agents = torch.arange(self.agents, device=self.device)
        return (frames.reshape(-1, 1) * self.agents + agents).flatten()

    def is_live(self, rows: Tensor, *, withheld: bool = False) -> Tensor:
        """Whether they can be drawn. A team's row always has a living agent."""
        mask = self.ring.columns.get(f"{self.group}.mask")
        alive = torch.ones_like(rows) if mask is None else mask.reshape(self.max_size)[rows]
        if self.ring.withholds or withheld:
            return alive.bool() & ((self.ring.episode[rows // self.agents] < 0) == withheld)
        return alive.bool()

    def living(self, *, withheld: bool = False) -> Tensor:
        rows = torch.arange(len(self), device=self.device)
        return self.is_live(rows, withheld=withheld).nonzero()[:, 0]

    def listed(self, name: Hashable, rows: Callable[[], Tensor]) -> Tensor:
        """Returns some `rows`, which are worked out once for each write."""
        if name not in self.ring.listed:
            self.ring.listed[name] = rows()
        return self.ring.listed[name]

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

    def _read(self, draw: SampledRows) -> TensorDictBase:
        rows = draw.rows.flatten()
        frames, agents = (rows // self.agents, rows % self.agents) if self.group else (rows, None)
        if self._window is None:
            found = self.ring.read(frames, agents)
        else:
            found = read_ahead(self.ring, frames, agents, self._window)
        if agents is not None:
            found[f"{self.group}.agent_index"] = agents
        if draw.weights is not None:
            found |= {INDEX: rows, WEIGHT: draw.weights}
        if draw.valid is not None:
            # Padding counts as dead, so whatever leaves out the dead leaves it out too.
            for key, tensor in found.items():
                if key in (f"{group_of(key)}.mask", f"{group_of(key)}.acting"):
                    tensor[~draw.valid.flatten()] = False
            found = {key: tensor.unflatten(0, draw.rows.shape) for key, tensor in found.items()}
            found[VALID] = draw.valid
        axes = tuple(map(Axis, (BATCH, TIME), draw.rows.shape))
        sampling = Sampling(
            axes, bool(self.group), draw.weights is not None, self._window is not None
        )
        if sampling not in self._trees:
            self._trees = {sampling: Tree(sampling.of(self.ring.specs))}
        return nest(found, self._trees[sampling])


class RowWriter(RoundRobinWriter):
    """A TorchRL writer that leaves it to the ring where a batch goes."""

    _storage: RowStorage

    def extend(self, data: Any) -> Tensor:
        rows = self._storage.rows(self._storage.ring.append(leaves(data)))
        self._write_count += len(rows)
        return rows
