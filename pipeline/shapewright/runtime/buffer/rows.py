"""The ring as TorchRL sees it: a storage of rows, its writer, and a sampler of living rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import RandomSampler, RoundRobinWriter, Storage

from shapewright.runtime.buffer.ring import Ring
from shapewright.runtime.tensors import Tree, leaves, nest
from shapewright.shapes import BATCH, Axis
from shapewright.shapes.batches import agent_axes, sampled

_FILE = "ring.pt"
_FORMAT = 1


class RowStorage(Storage):
    """A row is a frame or, given a `group`, one agent's part of it: `frame * agents + agent`."""

    def __init__(self, ring: Ring, group: str | None) -> None:
        self.ring = ring
        self.group = group
        self.device = ring.device
        self.agents = agent_axes(ring.specs)[group].size if group else 1
        self._trees: dict[int, Tree] = {}
        super().__init__(len(ring.successor) * self.agents)

    def __len__(self) -> int:
        return len(self.ring) * self.agents

    def rows(self, frames: Tensor) -> Tensor:
        agents = torch.arange(self.agents, device=self.device)
        return (frames.reshape(-1, 1) * self.agents + agents).flatten()

    def is_live(self, rows: Tensor) -> Tensor:
        """A team's row always has a living agent."""
        mask = self.ring.columns.get(f"{self.group}.mask")
        if mask is None:
            return torch.ones_like(rows, dtype=torch.bool)
        return mask.reshape(self.max_size)[rows].bool()

    def get(self, index: Any) -> TensorDictBase:
        if isinstance(index, slice):
            index = torch.arange(len(self))[index]
        rows = torch.as_tensor(index, device=self.device)
        if not self.contains(rows):
            raise IndexError(f"the buffer holds {len(self)} rows")
        flat = rows.flatten()
        flat = torch.where(flat < 0, flat + len(self), flat)
        if self.group:
            agents = flat % self.agents
            found = self.ring.read(flat // self.agents, agents)
            found[f"{self.group}.agent_index"] = agents
        else:
            found = self.ring.read(flat)
        data = nest(found, self._tree(len(flat)))
        return data if rows.ndim == 1 else data.reshape(rows.shape)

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

    def _tree(self, count: int) -> Tree:
        if count not in self._trees:
            specs = sampled(self.ring.specs, Axis(BATCH, count), agent_rows=bool(self.group))
            self._trees = {count: Tree(specs)}
        return self._trees[count]


class RowWriter(RoundRobinWriter):
    """Leaves it to the ring where a batch goes."""

    _storage: RowStorage

    def extend(self, data: Any) -> Tensor:
        rows = self._storage.rows(self._storage.ring.append(leaves(data)))
        self._write_count += len(rows)
        return rows


class LiveSampler(RandomSampler):
    """Draws uniformly, with replacement, among the rows of living agents."""

    _ATTEMPTS = 4

    def sample(self, storage: Any, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        rows, info = super().sample(storage, batch_size)
        for _ in range(self._ATTEMPTS):
            dead = ~storage.is_live(rows)
            if not dead.any():
                return rows, info
            rows[dead] = super().sample(storage, int(dead.sum()))[0]
        # Most rows are dead, so list the others. This alone takes time that grows with the buffer.
        (live,) = storage.is_live(torch.arange(len(storage), device=rows.device)).nonzero().T
        if not len(live):
            raise RuntimeError("the buffer holds no row of a living agent")
        picks = torch.randint(len(live), rows.shape, generator=self._rng, device=rows.device)
        return live[picks], info
