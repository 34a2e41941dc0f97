"""The samplers: uniform, of slices or episodes, and prioritized. None draws a dead agent's row."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import RandomSampler

from shapewright.backend.devices import downloaded, to_device, uploaded
from shapewright.learning.buffer.rows import RowStorage, SampledRows
from shapewright.learning.buffer.sum_tree import SumTree

_ATTEMPTS = 4
_SHORT_SLICE = 32
"""On a GPU, padding up to this length costs less than waiting to learn how much there is."""
_NO_ROWS = "the buffer is empty, or holds no row of a living agent"


class Uniform(RandomSampler):
    """A sampler that draws rows uniformly, with replacement."""

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        return SampledRows(self._living(storage, batch_size)), {}

    def epoch(self, storage: RowStorage, batch_size: int) -> Iterator[SampledRows]:
        """Covers the newest write once."""

        def living() -> Tensor:
            rows = storage.rows(storage.ring.frames(storage.ring.newest))
            return rows[storage.is_live(rows)]

        return map(SampledRows, _shuffled(storage.listed("newest", living), batch_size))

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        """Returns rows that are all padding."""
        rows = torch.zeros(batch_size, dtype=torch.int64, device=storage.device)
        return SampledRows(rows, rows.bool())

    def _living(self, storage: RowStorage, count: int) -> Tensor:
        def drawn(limit: int, count: int) -> Tensor:
            if not limit:
                raise RuntimeError(_NO_ROWS)
            return to_device(torch.randint(limit, (count,), generator=self._rng), storage.device)

        if storage.device.type == "cpu":  # for a GPU, the host would wait to hear of the dead
            rows = drawn(len(storage), count)
            for _ in range(_ATTEMPTS):
                dead = ~storage.is_live(rows)
                if not dead.any():
                    return rows
                rows[dead] = drawn(len(storage), int(dead.sum()))
        live = storage.listed("living", storage.living)  # in a time that grows with the buffer
        return live[drawn(len(live), count)]


class Slices(Uniform):
    """A sampler of consecutive steps of one episode. Only a shorter episode's slice is padded.

    With `trim`, a sample ends with its longest slice, so no step of it is padding in every slice.
    """

    def __init__(self, length: int, trim: bool = False) -> None:
        super().__init__()
        self.length, self._trim = length, trim

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        """A slice lies at random around a uniformly drawn row, shifted to fit its episode."""
        rows = self._anchors(storage, self._count(batch_size))
        reach = torch.arange(1, self.length, device=rows.device)
        frames = rows // storage.agents
        before, after = (storage.ring.around(frames, way)[1].sum(1) for way in (-reach, reach))
        wished = to_device(torch.randint(self.length, rows.shape, generator=self._rng), rows.device)
        return self._from(
            storage, rows, wished.maximum(self.length - 1 - after).minimum(before)
        ), {}

    def epoch(self, storage: RowStorage, batch_size: int) -> Iterator[SampledRows]:
        starts = storage.listed(("starts", self.length), lambda: self._starts(storage))
        for rows in _shuffled(starts, self._count(batch_size)):
            yield self._from(storage, rows, torch.zeros_like(rows))

    def _starts(self, storage: RowStorage) -> Tensor:
        """Cuts each episode's part of the newest write into slices."""
        frames = storage.ring.frames(storage.ring.newest)
        episodes = storage.ring.episode[frames]
        steps = torch.arange(len(frames), device=frames.device)[:, None]
        began = torch.where(episodes != episodes.roll(1, 0), steps, 0).cummax(0).values
        first_steps = steps - (steps - began) % self.length
        rows = storage.rows(frames).view(*frames.shape, storage.agents)
        is_live = storage.is_live(rows).long()
        # Each slice's living rows are counted at its first step.
        counts = torch.zeros_like(rows).scatter_add(
            0, first_steps[..., None].expand_as(rows), is_live
        )
        return rows[counts > 0]

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        rows = super().blank(storage, batch_size).rows.view(-1, self.length)
        return self._trimmed(rows, rows.bool())

    def _anchors(self, storage: RowStorage, count: int) -> Tensor:
        """Draws the rows around which slices lie."""
        return self._living(storage, count)

    def _from(self, storage: RowStorage, rows: Tensor, back: Tensor) -> SampledRows:
        offsets = torch.arange(self.length, device=rows.device) - back[:, None]
        frames, valid = storage.ring.around(rows // storage.agents, offsets)
        return self._trimmed(frames * storage.agents + (rows % storage.agents)[:, None], valid)

    def _trimmed(self, rows: Tensor, valid: Tensor) -> SampledRows:
        if not self._trim or (rows.is_cuda and self.length <= _SHORT_SLICE):
            return SampledRows(rows, valid)
        longest = max(1, int(valid.any(0).sum()))  # padding comes only at a slice's end
        return SampledRows(rows[:, :longest], valid[:, :longest])

    def _count(self, batch_size: int) -> int:
        if batch_size % self.length:
            raise ValueError(f"{batch_size} rows do not make whole slices of {self.length}")
        return batch_size // self.length


class Episodes(Slices):
    """A sampler of whole episodes, which are all as likely. They are padded to `length`.

    A longer one is drawn as `Slices` would, as often as the episodes that would fill its steps.
    """

    def _anchors(self, storage: RowStorage, count: int) -> Tensor:
        """Of uniform rows it keeps a short episode's first, and one in `length` of a long one's."""
        kept = torch.zeros(0, dtype=torch.int64, device=storage.device)
        reach = torch.arange(-self.length, self.length + 1, device=storage.device)
        while len(kept) < count:
            rows = self._living(storage, 2 * count * self.length)
            frames, is_there = storage.ring.around(rows // storage.agents, rows.new_full((1,), -1))
            previous = frames[:, 0] * storage.agents + rows % storage.agents
            is_first = ~(is_there[:, 0] & storage.is_live(previous))
            is_picked = torch.randint(self.length, rows.shape, generator=self._rng) == 0
            is_picked = to_device(is_picked, rows.device)
            (candidates,) = (is_first | is_picked).nonzero(as_tuple=True)
            for some in candidates.split(4 * count):  # short episodes give far too many
                _, is_there = storage.ring.around(rows[some] // storage.agents, reach)
                is_kept = torch.where(
                    is_there.sum(1) > self.length, is_picked[some], is_first[some]
                )
                if len(kept := torch.cat([kept, rows[some[is_kept]]])) >= count:
                    break
        return kept[:count]


class Prioritized(Uniform):
    """Draws a row in proportion to `(error + eps) ** alpha`, in logarithmic time.

    A new row has the greatest priority so far. Weights are `probability ** -beta`, divided by the
    greatest of the sample.
    """

    _by_source: dict[str, Any]
    _greatest: float

    def __init__(self, storage: RowStorage, alpha: float, beta: float, eps: float = 1e-6) -> None:
        super().__init__()
        self.alpha, self.beta, self.eps = alpha, beta, eps
        self._rows = storage
        self._empty()

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, Any]]:
        if not self._tree.total:
            raise RuntimeError(_NO_ROWS)
        shares = torch.rand(batch_size, dtype=torch.float64, generator=self._rng).numpy()
        rows = self._tree.find(shares * self._tree.total)
        priorities = self._tree[rows]
        weights = torch.from_numpy((priorities / priorities.min()) ** -self.beta).float()
        drawn = uploaded({"rows": torch.from_numpy(rows), "weights": weights}, storage.device)
        return SampledRows(drawn["rows"], None, drawn["weights"]), {}

    def blank(self, storage: RowStorage, batch_size: int) -> SampledRows:
        draw = super().blank(storage, batch_size)
        return draw._replace(weights=draw.rows.float())

    def extend(self, index: Tensor) -> None:
        rows, is_live = self._on_host(index)
        for priorities in self._by_source.values():
            priorities[rows] = 0
        self._tree[rows] = self._greatest * is_live

    def update_priority(
        self, index: Any, priority: Any, *, storage: Any = None, source: str = ""
    ) -> None:
        """Groups that share rows each name themselves as `source`. The greatest error counts."""
        index = torch.as_tensor(index).flatten()
        errors = torch.as_tensor(priority).detach().double().abs().flatten()
        if len(errors) not in (1, len(index)):
            message = f"{len(errors)} errors are given for {len(index)} rows"
            raise ValueError(f"{message}: `update_tensordict_priority` takes one for each agent")
        rows, is_live, sizes = self._on_host(index, errors=errors)
        if not np.isfinite(sizes).all():
            raise ValueError("a priority is not finite")
        own = self._by_source.setdefault(source, np.zeros(self._rows.max_size))
        own[rows] = (sizes + self.eps) ** self.alpha
        priorities = np.max([each[rows] for each in self._by_source.values()], 0)
        self._greatest = max(self._greatest, float(priorities.max()))
        self._tree[rows] = priorities * is_live

    def state_dict(self) -> dict[str, Any]:
        """Returns the priorities of the rows that are held."""
        held = len(self._rows)
        return {
            "priorities": torch.from_numpy(self._tree[np.arange(held)]),
            "by_source": {name: torch.tensor(own[:held]) for name, own in self._by_source.items()},
            "greatest": self._greatest,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._empty()
        if held := len(state_dict["priorities"]):
            self._tree[np.arange(held)] = state_dict["priorities"].numpy()
        for name, own in state_dict["by_source"].items():
            self._by_source[name] = np.zeros(self._rows.max_size)
            self._by_source[name][:held] = own.numpy()
        self._greatest = state_dict["greatest"]

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(exist_ok=True)
        torch.save(self.state_dict(), Path(path, "priorities.pt"))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(torch.load(Path(path, "priorities.pt"), weights_only=True))

    def _empty(self) -> None:
        self._tree = SumTree(self._rows.max_size)
        self._by_source = {}
        self._greatest = 1.0

    def _on_host(self, rows: Tensor, **more: Tensor) -> list[Any]:
        """Returns arrays: the rows, whether they can be drawn, and `more`."""
        tensors = {"rows": rows, **more}
        if self._rows.device.type == "cpu":
            tensors = downloaded(tensors)
        is_live = self._rows.is_live(to_device(tensors["rows"], self._rows.device))
        tensors = downloaded({"rows": rows, "is_live": is_live} | tensors)
        return [each.numpy() for each in tensors.values()]


def _shuffled(rows: Tensor, size: int) -> Iterator[Tensor]:
    """The last part is filled up from the first, so that all have the planned shape."""
    if count := len(rows):
        order = torch.randperm(count)[torch.arange(count + -count % size) % count]
        yield from rows[to_device(order, rows.device)].split(size)
