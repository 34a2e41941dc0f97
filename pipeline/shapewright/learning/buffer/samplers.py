"""The uniform, slice, episode and prioritized samplers. They skip the rows of dead agents."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import RandomSampler

from shapewright.backend.devices import downloaded, to_device
from shapewright.envs.values import Array
from shapewright.learning.buffer.rows import RowStorage, SampledRows

_ATTEMPTS = 4
_NO_ROWS = "the buffer is empty, or holds no row of a living agent"


class Uniform(RandomSampler):
    """Samples transitions from the replay buffer uniformly, with replacement."""

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        return SampledRows(self._sample_rows(storage, batch_size)), {}

    def epoch(self, storage: RowStorage, batch_size: int) -> Iterator[SampledRows]:
        """Yields the last written batch in shuffled minibatches, without dead agents' rows."""

        def living() -> Tensor:
            rows = storage.rows(storage.ring.frames(storage.ring.newest))
            return rows[storage.is_live(rows)]

        return map(SampledRows, _shuffled(storage.cached("newest", living), batch_size))

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        """Returns dummy buffer indices for a minibatch of `batch_size`, all marked as not valid."""
        rows = torch.zeros(batch_size, dtype=torch.int64, device=storage.device)
        return SampledRows(rows, rows.bool())

    def _sample_rows(self, storage: RowStorage, count: int) -> Tensor:
        if storage.device.type == "cpu":  # rejection sampling would synchronise a GPU
            rows = self._randint(storage, len(storage), count)
            for _ in range(_ATTEMPTS):
                dead = ~storage.is_live(rows)
                if not dead.any():
                    return rows
                rows[dead] = self._randint(storage, len(storage), int(dead.sum()))
        live = storage.cached("living", storage.living)  # linear in the buffer's size
        return live[self._randint(storage, len(live), count)]

    def _randint(self, storage: RowStorage, limit: int, count: int) -> Tensor:
        if not limit:
            raise RuntimeError(_NO_ROWS)
        return to_device(torch.randint(limit, (count,), generator=self._rng), storage.device)


class Slices(Uniform):
    """Samples slices of `length` consecutive steps of one episode, padded if it is shorter.

    With `trim`, a sample's time axis is halved for as long as that cuts off only padding.
    """

    def __init__(self, length: int, trim: bool = False) -> None:
        super().__init__()
        self.length, self._trim = length, trim

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        """Samples `batch_size / length` slices of steps, each around a uniformly sampled step."""
        rows = self._sample_rows(storage, self._slice_count(batch_size))
        reach = torch.arange(1, self.length, device=rows.device)
        frames = rows // storage.agents
        before, after = (storage.ring.neighbours(frames, d)[1].sum(1) for d in (-reach, reach))
        position = self._randint(storage, self.length, len(rows))
        position = position.maximum(self.length - 1 - after).minimum(before)
        return self._slices(storage, rows, position), {}

    def epoch(self, storage: RowStorage, batch_size: int) -> Iterator[SampledRows]:
        starts = storage.cached(("starts", self.length), lambda: self._starts(storage))
        for rows in _shuffled(starts, self._slice_count(batch_size)):
            yield self._slices(storage, rows, torch.zeros_like(rows))

    def _starts(self, storage: RowStorage) -> Tensor:
        """Cuts the newest batch's episodes into slices. Returns each slice's first buffer index."""
        frames = storage.ring.frames(storage.ring.newest)
        episodes = storage.ring.episode[frames]
        steps = torch.arange(len(frames), device=frames.device)[:, None]
        began = torch.where(episodes != episodes.roll(1, 0), steps, 0).cummax(0).values
        first_steps = steps - (steps - began) % self.length
        rows = storage.rows(frames).view(*frames.shape, storage.agents)
        is_live = storage.is_live(rows).long()
        # Each slice's living rows are counted at its first step.
        index = first_steps[..., None].expand_as(rows)
        counts = torch.zeros_like(rows).scatter_add(0, index, is_live)
        return rows[counts > 0]

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        rows = super().blank(storage, batch_size).rows.view(-1, self.length)
        return self._trimmed(rows, rows.bool())

    def _slices(self, storage: RowStorage, rows: Tensor, back: Tensor) -> SampledRows:
        offsets = torch.arange(self.length, device=rows.device) - back[:, None]
        frames, valid = storage.ring.neighbours(rows // storage.agents, offsets)
        return self._trimmed(frames * storage.agents + (rows % storage.agents)[:, None], valid)

    def _trimmed(self, rows: Tensor, valid: Tensor) -> SampledRows:
        if not self._trim:
            return SampledRows(rows, valid)
        longest = max(1, int(valid.any(0).sum()))  # padding comes only at a slice's end
        # Halving gives few different lengths, and each length needs its own compiled graph.
        length = self.length
        while longest <= (half := (length + 1) // 2) < length:
            length = half
        return SampledRows(rows[:, :length], valid[:, :length])

    def _slice_count(self, batch_size: int) -> int:
        if batch_size % self.length:
            raise ValueError(f"{batch_size} rows do not make whole slices of {self.length}")
        return batch_size // self.length


class Episodes(Slices):
    """Samples whole episodes with equal probability, padded to `length`.

    A longer episode is sampled in slices, with the weight of `steps / length` episodes.
    """

    def _sample_rows(self, storage: RowStorage, count: int) -> Tensor:
        """Samples a buffer index per slice. Episodes up to the slice length are equally likely."""
        kept = torch.zeros(0, dtype=torch.int64, device=storage.device)
        reach = torch.arange(-self.length, self.length + 1, device=storage.device)
        while len(kept) < count:
            rows = super()._sample_rows(storage, 2 * count * self.length)
            frames, valid = storage.ring.neighbours(rows // storage.agents, rows.new_full((1,), -1))
            previous = frames[:, 0] * storage.agents + rows % storage.agents
            is_first = ~(valid[:, 0] & storage.is_live(previous))
            is_picked = self._randint(storage, self.length, len(rows)) == 0
            (candidates,) = (is_first | is_picked).nonzero(as_tuple=True)
            for chunk in candidates.split(4 * count):  # short episodes give too many candidates
                _, valid = storage.ring.neighbours(rows[chunk] // storage.agents, reach)
                is_kept = torch.where(valid.sum(1) > self.length, is_picked[chunk], is_first[chunk])
                if len(kept := torch.cat([kept, rows[chunk[is_kept]]])) >= count:
                    break
        return kept[:count]


class SumTree:
    """A binary tree for sampling by priority. Node `i` is the sum of nodes `2i` and `2i + 1`."""

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, leaves: Array) -> Array:
        return np.asarray(self._nodes[self._first_leaf + leaves])

    def __setitem__(self, leaves: Array, values: Array) -> None:
        """Sets leaves. Their ancestors are recomputed, so rounding errors do not accumulate."""
        nodes = self._first_leaf + leaves
        self._nodes[nodes] = values
        for _ in range(self._depth):
            nodes = nodes // 2
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, amounts: Array) -> Array:
        """Returns the leaf at which the cumulative sum exceeds each amount, never a zero leaf."""
        nodes = np.ones(len(amounts), np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            goes_right = (amounts >= left) & (self._nodes[2 * nodes + 1] > 0)
            amounts = amounts - left * goes_right
            nodes = 2 * nodes + goes_right
        return nodes - self._first_leaf


class Prioritized(Uniform):
    """Samples rows in proportion to `(error + eps) ** alpha`, in logarithmic time.

    A new row gets the highest priority so far. The importance weights are `probability ** -beta`,
    divided by the largest weight in the sample.
    """

    def __init__(self, storage: RowStorage, alpha: float, beta: float, eps: float = 1e-6) -> None:
        super().__init__()
        self.alpha, self.beta, self.eps = alpha, beta, eps
        self._rows = storage
        self._empty()

    def _empty(self) -> None:
        self._tree = SumTree(self._rows.max_size)
        self._by_source: dict[str, Array] = {}
        self._greatest = 1.0

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        if not self._tree.total:
            raise RuntimeError(_NO_ROWS)
        fractions = torch.rand(batch_size, dtype=torch.float64, generator=self._rng).numpy()
        rows = self._tree.find(fractions * self._tree.total)
        priorities = self._tree[rows]
        weights = torch.from_numpy((priorities / priorities.min()) ** -self.beta).float()
        indices = to_device(torch.from_numpy(rows), storage.device)
        return SampledRows(indices, None, to_device(weights, storage.device)), {}

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        sample = super().blank(storage, batch_size)
        return sample._replace(weights=sample.rows.float())

    def extend(self, index: Tensor) -> None:
        rows, is_live = self._on_host(index)
        for priorities in self._by_source.values():
            priorities[rows] = 0
        self._tree[rows] = self._greatest * is_live

    def update_priority(
        self, index: Any, priority: Any, *, storage: Any = None, source: str = ""
    ) -> None:
        """Sets the priorities of the rows `index` from the TD errors in `priority`.

        `source` names the group that the errors are from. A row gets its groups' highest priority.
        """
        index = torch.as_tensor(index).flatten()
        errors = torch.as_tensor(priority).detach().double().abs().flatten()
        if len(errors) not in (1, len(index)):
            message = f"{len(errors)} errors are given for {len(index)} rows"
            raise ValueError(f"{message}: `update_tensordict_priority` takes one for each agent")
        rows, is_live, magnitudes = self._on_host(index, errors=errors)
        if not np.isfinite(magnitudes).all():
            raise ValueError("a priority is not finite")
        latest = self._by_source.setdefault(source, np.zeros(self._rows.max_size))
        latest[rows] = (magnitudes + self.eps) ** self.alpha
        priorities = np.max([values[rows] for values in self._by_source.values()], 0)
        self._greatest = max(self._greatest, float(priorities.max()))
        self._tree[rows] = priorities * is_live

    def state_dict(self) -> dict[str, Any]:
        held = len(self._rows)
        return {
            "priorities": torch.from_numpy(self._tree[np.arange(held)]),
            "by_source": {name: torch.tensor(p[:held]) for name, p in self._by_source.items()},
            "greatest": self._greatest,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._empty()
        if held := len(state_dict["priorities"]):
            self._tree[np.arange(held)] = state_dict["priorities"].numpy()
        for name, priorities in state_dict["by_source"].items():
            self._by_source[name] = np.zeros(self._rows.max_size)
            self._by_source[name][:held] = priorities.numpy()
        self._greatest = state_dict["greatest"]

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(exist_ok=True)
        torch.save(self.state_dict(), Path(path, "priorities.pt"))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(torch.load(Path(path, "priorities.pt"), weights_only=True))

    def _on_host(self, rows: Tensor, **more: Tensor) -> list[Any]:
        tensors = {"rows": rows, **more}
        if self._rows.device.type == "cpu":
            tensors = downloaded(tensors)
        is_live = self._rows.is_live(to_device(tensors["rows"], self._rows.device))
        tensors = downloaded({"rows": rows, "is_live": is_live} | tensors)
        return [tensor.numpy() for tensor in tensors.values()]


def _shuffled(rows: Tensor, size: int) -> Iterator[Tensor]:
    """Yields `rows` shuffled, in chunks of `size`. A short last chunk repeats rows of the first."""
    if count := len(rows):
        order = torch.randperm(count)[torch.arange(count + -count % size) % count]
        yield from rows[to_device(order, rows.device)].split(size)
