"""A TorchRL replay buffer that is told its axes, and so never guesses them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRITE_REFUSED
from shapewright.runtime.buffer.ring import Ring
from shapewright.runtime.buffer.rows import LiveSampler, RowStorage, RowWriter
from shapewright.runtime.buffer.schema import is_stock_output, misfits, specs_of
from shapewright.runtime.tensors import Tree, dotted, leaves, nest
from shapewright.shapes import AGENT, ENV, TIME, Axis, Specs
from shapewright.shapes.batches import agent_axes, along

_CPU = torch.device("cpu")


class ShapeSafeBuffer(ReplayBuffer):
    """Takes `[env, time]` batches, grows along `time`, and refuses whatever does not fit.

    Args:
        specs: Every key of one step, with the batch axes `[env]` or `[env, agent]`.
        layout: `[env, time]` makes a row a team's step, and `[env, time, agent]` one agent's.
        capacity: Frames held, rounded down to whole steps of all envs.
        batch_size: Rows in a sample.
        device: Where samples are delivered. By default they stay where they are stored.
        pin_memory: Whether samples pass through pinned memory on their way to a GPU.
        storage_device: Where the steps are held.
        options: `ReplayBuffer`'s, such as `prefetch`, `generator`, or a `transform` of samples.
    """

    _storage: RowStorage

    def __init__(
        self,
        specs: Specs,
        *,
        layout: Sequence[str] = (ENV, TIME),
        capacity: int,
        batch_size: int | None = None,
        device: torch.device | str | None = None,
        pin_memory: bool = False,
        storage_device: torch.device = _CPU,
        **options: Any,
    ) -> None:
        envs = next(iter(specs.values())).batch[0].size
        if capacity < envs:
            message = f"a capacity of {capacity} frames cannot hold one step of {envs} envs"
            raise Fault(CANNOT_BUILD(message))
        self._ring = Ring(specs, envs, int(capacity) // envs, storage_device)
        super().__init__(
            storage=RowStorage(self._ring, _row_group(specs, layout)),
            sampler=LiveSampler(),
            writer=RowWriter(),
            collate_fn=_unchanged,
            batch_size=batch_size,
            pin_memory=pin_memory and storage_device == _CPU and torch.cuda.is_available(),
            **options,
        )
        self._sample_device = None if device is None else torch.device(device)
        self._env_shape = torch.Size([envs])
        self._has_agent_axis = AGENT in layout
        self._is_strict = True
        self._passed_over: set[str] | None = None
        """The keys of the first write that are not stored."""

    @classmethod
    def from_env(
        cls,
        env: EnvBase,
        *,
        group: str | None = None,
        extra_keys: Iterable[str | tuple[str, ...]] = (),
        **options: Any,
    ) -> Self:
        """A buffer for a stock Collector's batches of `env`, whether that is batched or not.

        It stores the env's keys, of one `group` if given, and `extra_keys`, whose shapes the first
        batch gives. It passes over the first batch's other keys. `options` are the constructor's.
        """
        buffer = cls(specs_of(env, group), storage_device=env.device or _CPU, **options)
        buffer._env_shape = env.batch_size
        listed = [extra_keys] if isinstance(extra_keys, str) else extra_keys
        buffer._ring.late_keys = [dotted(key) for key in listed]
        buffer._is_strict = False
        return buffer

    @property
    def shape(self) -> torch.Size:
        """What is held, along the axes of the layout."""
        agents = [self._storage.agents] if self._has_agent_axis else []
        return torch.Size([self._ring.envs, len(self._ring) // self._ring.envs, *agents])

    @property
    def bytes(self) -> int:
        """What is allocated."""
        return self._ring.bytes

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Writes a batch and returns its rows, or raises a Fault and changes nothing."""
        batch = self._over_env_and_time(data)
        tensors = leaves(batch)
        late = [key for key in self._ring.late_keys if key not in self._ring.specs]
        for key in late:
            if key not in tensors:
                raise Fault(WRITE_REFUSED(f"the batch lacks `{key}`, which `extra_keys` lists"))
        extras = {key: self._ring.spec_like(key, tensors[key].flatten(0, 1)) for key in late}
        specs = {**self._ring.specs, **extras}
        rest = set() if self._is_strict else set(tensors) - set(specs)
        if self._passed_over is not None:
            rest = {key for key in rest if key in self._passed_over or is_stock_output(key)}
        tensors = {key: tensor for key, tensor in tensors.items() if key not in rest}
        time = Axis(TIME, batch.shape[1])
        if problems := list(misfits(specs, time, tensors)):
            raise Fault(*problems)

        for key, spec in extras.items():
            self._ring.allocate(key, spec)
        self._passed_over = rest | (self._passed_over or set())
        rows: Tensor = self._extend(nest(tensors, Tree(along(specs, time))))
        return rows

    def add(self, data: Any) -> Any:
        """Writes one step of every env."""
        return self.extend(data.unsqueeze(-1))

    def sample(
        self, batch_size: int | None = None, return_info: bool = False, **options: Any
    ) -> Any:
        data, info = super().sample(batch_size, return_info=True, **options)
        return (self._delivered(data), info) if return_info else self._delivered(data)

    def epoch(self) -> Iterator[TensorDictBase]:
        """Every living row of the newest write, shuffled, in samples of `batch_size` rows.

        The last sample is filled up from the first, so that all have the planned shape.
        """
        rows = self._storage.rows(self._ring.frames(self._ring.newest))
        rows = rows[self._storage.is_live(rows)]
        rows = rows[torch.randperm(len(rows), device=rows.device)]
        size = self.batch_size or max(1, len(rows))
        for start in range(0, len(rows), size):
            yield self._delivered(self[rows[torch.arange(start, start + size) % len(rows)]])

    def contents(self) -> TensorDictBase:
        """A copy of all that is held, as one `[env, time]` batch from oldest to newest."""
        frames = self._ring.frames(self.shape[1]).T
        found = self._ring.read(frames.flatten())
        tensors = {key: tensor.unflatten(0, frames.shape) for key, tensor in found.items()}
        return nest(tensors, Tree(along(self._ring.specs, Axis(TIME, self.shape[1]))))

    def allocated(self) -> dict[str, Tensor]:
        """Views of the storage itself, as `[env, time, ...]`."""
        return {
            key: column.unflatten(0, (-1, self._ring.envs)).transpose(0, 1)
            for key, column in self._ring.columns.items()
        }

    def _over_env_and_time(self, data: Any) -> TensorDictBase:
        if not isinstance(data, TensorDictBase):
            raise Fault(WRITE_REFUSED(f"a batch is a TensorDict, not a {type(data).__name__}"))
        if not data.ndim or data.shape[:-1] != self._env_shape or not data.shape[-1]:
            wanted = ", ".join([*(f"{ENV}={size}" for size in self._env_shape), TIME])
            message = f"the batch is {list(data.shape)}, but the buffer takes [{wanted}]"
            fix = "write a whole batch as collected: the buffer finds the group and the agent axis"
            raise Fault(WRITE_REFUSED(message, help=fix))
        if data.shape[-1] > self._ring.steps:
            capacity = len(self._ring.successor)
            message = f"a capacity of {capacity} frames cannot hold one write of {data.numel()}"
            raise Fault(WRITE_REFUSED(message))
        return data.reshape(self._ring.envs, data.shape[-1])

    def _delivered(self, data: TensorDictBase) -> TensorDictBase:
        return data if self._sample_device is None else data.to(self._sample_device)


def _row_group(specs: Specs, layout: Sequence[str]) -> str | None:
    """The group whose agents the rows are, if they are agents. A flat env is one agent."""
    if tuple(layout) == (ENV, TIME):
        return None
    if tuple(layout) != (ENV, TIME, AGENT):
        message = f"the layout is {list(layout)}, not `[env, time]` or `[env, time, agent]`"
        raise Fault(CANNOT_BUILD(message))
    groups = list(agent_axes(specs))
    if len(groups) > 1:
        message = f"rows of one agent are of one group, but the env has {listing(groups)}"
        fix = "name one with `group`, or use the layout `[env, time]`"
        raise Fault(CANNOT_BUILD(message, help=fix))
    return groups[0] if groups else None


def _unchanged(data: TensorDictBase) -> TensorDictBase:
    return data
