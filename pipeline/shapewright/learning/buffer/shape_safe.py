"""A TorchRL replay buffer that takes its axes from specs, and never guesses them from sizes."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase

from shapewright.backend.devices import CPU, data_on
from shapewright.backend.tensors import Tree, dotted, leaves, nest
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRITE_REFUSED
from shapewright.learning.buffer.ring import Allocator, Ring
from shapewright.learning.buffer.rows import RowStorage, RowWriter, SampledRows
from shapewright.learning.buffer.samplers import Episodes, Prioritized, Slices, Uniform
from shapewright.learning.buffer.schema import is_stock_output, specs_of, write_errors
from shapewright.learning.buffer.windows import Window
from shapewright.shapes import AGENT, ENV, TIME, Axis, Specs
from shapewright.shapes.batches import agent_axes, along, rewarded
from shapewright.shapes.keys import INDEX, group_of

_SLICE_SAMPLERS = {"slice": Slices, "episode": Episodes}


class ShapeSafeBuffer(ReplayBuffer):
    """A replay buffer of `[env, time]` batches. It grows along `time`, and validates each write.

    Args:
        specs: Every key of one step, with the batch axes `[env]` or `[env, agent]`.
        layout: `[env, time]` makes a row a team's step, and `[env, time, agent]` one agent's.
        capacity: The number of frames held, rounded down to whole steps of all envs.
        batch_size: Rows in a sample.
        sampler: `uniform`, `prioritized` (with `alpha` and `beta`), or `slice` or `episode` (with
            `slice_len`).
        trim_slices: Whether a sample's `time` axis is halved while that cuts off only padding.
        n_step: The maximum number of steps over which a sample's rewards are summed.
        gamma: The discount, for all groups or by group. Samples then have `steps_to_next_obs`.
        teams: The groups that learn from the sum of their agents' rewards, dead agents included.
        longest_wait: If set, an n-step window extends to the acting agent's next turn, at most
            this many frames away.
        storage: `memory`, or `disk` for memory-mapped files in `scratch_dir`.
        device: Where samples are delivered. By default they stay where they are stored.
        pin_memory: Whether samples on the CPU are in pinned memory.
        storage_device: Where the steps are held.
        options: `ReplayBuffer`'s, such as `prefetch`, `generator`, or a `transform` of samples.
    """

    _storage: RowStorage
    _sampler: Uniform
    _skipped: Tensor | None = None
    _shared_by: int | None = None
    """The id of the process that called `share`, which alone may write. None if not shared."""

    def __init__(
        self,
        specs: Specs,
        *,
        layout: Sequence[str] = (ENV, TIME),
        capacity: int,
        batch_size: int | None = None,
        sampler: Literal["uniform", "prioritized", "slice", "episode"] = "uniform",
        slice_len: int | None = None,
        trim_slices: bool = False,
        alpha: float = 0.6,
        beta: float = 0.4,
        n_step: int = 1,
        gamma: float | Mapping[str, float] | None = None,
        teams: Collection[str] = (),
        longest_wait: int = 0,
        storage: Literal["memory", "disk"] = "memory",
        scratch_dir: str | Path | None = None,
        device: torch.device | str | None = None,
        pin_memory: bool = False,
        storage_device: torch.device | str = "cpu",
        **options: Any,
    ) -> None:
        envs = next(iter(specs.values())).batch[0].size
        _require(capacity >= envs, f"a capacity of {capacity} cannot hold one step of {envs} envs")
        _require(storage in ("memory", "disk"), f"`storage` is `memory` or `disk`, not `{storage}`")
        _require(n_step >= 1, f"`n_step` is 1 or more, not {n_step}")
        _require(n_step == 1 or gamma is not None, "`n_step` needs `gamma`")
        _require(alpha >= 0 and beta >= 0, "`alpha` and `beta` are 0 or more")
        on_disk = Allocator(CPU, Path(scratch_dir or tempfile.gettempdir()))
        allocator = on_disk if storage == "disk" else Allocator(torch.device(storage_device))
        self._ring = Ring(specs, envs, int(capacity) // envs, allocator)
        window = None
        if gamma is not None:
            window = Window(n_step, _gammas(specs, gamma), [f"{g}." for g in teams], longest_wait)
        rows = RowStorage(self._ring, _row_group(specs, layout), window)
        _check_sampler(sampler, slice_len, batch_size)
        row_sampler = Prioritized(rows, alpha, beta) if sampler == "prioritized" else Uniform()
        super().__init__(
            storage=rows,
            sampler=_SLICE_SAMPLERS[sampler](slice_len, trim_slices) if slice_len else row_sampler,
            writer=RowWriter(compilable=True),
            collate_fn=torch.nn.Identity(),
            batch_size=batch_size,
            pin_memory=pin_memory and allocator.device == CPU and torch.cuda.is_available(),
            **options,
        )
        self.has_fixed_memory = allocator.is_lazy
        """Whether its tensors are never replaced by larger ones, so that a graph can read them."""
        self._sample_device = None if device is None else torch.device(device)
        self._env_shape = torch.Size([envs])
        self._has_agent_axis = AGENT in layout
        self._is_strict = True
        self._ignored_keys: set[str] | None = None
        """The keys that writes drop: those of the first batch that have no spec. None before it."""

    @classmethod
    def from_env(
        cls,
        env: EnvBase,
        *,
        group: str | None = None,
        extra_keys: Iterable[str | tuple[str, ...]] = (),
        **options: Any,
    ) -> Self:
        """Returns a buffer for the batches that a TorchRL Collector yields for `env`.

        The buffer stores the env's keys (only those of `group`, if given) and `extra_keys`, whose
        shapes come from the first batch. Other keys of the first batch are ignored. `options` are
        passed to the constructor.
        """
        options.setdefault("storage_device", env.device or CPU)
        buffer = cls(specs_of(env, group), **options)
        buffer._env_shape = env.batch_size
        listed = [extra_keys] if isinstance(extra_keys, str) else extra_keys
        buffer._ring.late_keys = [dotted(key) for key in listed]
        buffer._is_strict = False
        return buffer

    @property
    def shape(self) -> torch.Size:
        """The filled size: `[env, time]`, or `[env, time, agent]` if a row is one agent's step."""
        agents = [self._storage.agents] if self._has_agent_axis else []
        return torch.Size([self._ring.envs, len(self._ring) // self._ring.envs, *agents])

    @property
    def bytes(self) -> int:
        """The number of bytes allocated."""
        return self._ring.bytes

    def share(self, shared: bool = True) -> Self:
        self._shared_by = os.getpid() if shared else None
        super().share(shared)
        return self

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Writes an `[env, time]` batch and returns its row indices. A Fault changes nothing."""
        if self._shared_by not in (None, os.getpid()):
            fix = "give the collector no `replay_buffer`, and `extend` it with each batch"
            raise Fault(WRITE_REFUSED("only the process that has the buffer can write", help=fix))
        batch = self._over_env_and_time(data)
        tensors = leaves(batch)
        late = [key for key in self._ring.late_keys if key not in self._ring.specs]
        for key in late:
            if key not in tensors:
                message = f"the batch lacks `{key}`, which `extra_keys` lists"
                raise Fault(WRITE_REFUSED(message, help='give a list of keys: `[("a", "b")]`'))
        extras = {key: self._ring.spec_like(key, tensors[key].flatten(0, 1)) for key in late}
        specs = {**self._ring.specs, **extras}
        ignored = set() if self._is_strict else set(tensors) - set(specs)
        if self._ignored_keys is not None:
            ignored = {key for key in ignored if key in self._ignored_keys or is_stock_output(key)}
        tensors = {key: tensor for key, tensor in tensors.items() if key not in ignored}
        time = Axis(TIME, batch.shape[1])
        if problems := list(write_errors(specs, time, tensors)):
            raise Fault(*problems)

        for key, spec in extras.items():
            self._ring.allocate(key, spec)
        self._ignored_keys = ignored | (self._ignored_keys or set())
        rows: Tensor = self._extend(nest(tensors, Tree(along(specs, time))))
        return rows

    def add(self, data: Any) -> Any:
        """Writes one step of every env."""
        return self.extend(data.unsqueeze(-1))

    def sample(
        self, batch_size: int | None = None, return_info: bool = False, **options: Any
    ) -> Any:
        data, info = super().sample(batch_size, return_info=True, **options)
        info = {**info, INDEX: info[INDEX][0]}
        return (self._on_device(data), info) if return_info else self._on_device(data)

    def epoch(self) -> Iterator[TensorDictBase]:
        """Yields the last written batch, without dead agents' rows, in shuffled minibatches.

        The last minibatch repeats rows of the first, so that all have `batch_size` rows.
        """
        return map(self.read, self.epoch_rows())

    def epoch_rows(self) -> Iterator[SampledRows]:
        """Yields the row indices of `epoch`'s minibatches, for `read`."""
        _require(bool(self.batch_size), "an epoch needs a `batch_size`")
        return self._sampler.epoch(self._storage, self.batch_size)

    def random_rows(self) -> SampledRows:
        """Returns the row indices of one sample, for `read`."""
        rows: SampledRows = self._sampler.sample(self._storage, self.batch_size)[0]
        return rows

    def blank_rows(self) -> SampledRows:
        """Returns row indices that `read` turns into a sample in which every agent is dead."""
        return self._sampler.blank(self._storage, self.batch_size)

    def rows_before(self, slices: SampledRows, count: int) -> SampledRows:
        """Returns up to `count` rows before each slice in its episode, followed by padding."""
        first, agents = slices.rows[:, 0], self._storage.agents
        steps = torch.arange(count, device=first.device)
        held = self._ring.neighbours(first // agents, -1 - steps)[1].sum(1, keepdim=True)
        frames, _ = self._ring.neighbours(first // agents, steps - held)
        return SampledRows(frames * agents + (first % agents)[:, None], steps < held)

    def read(self, rows: SampledRows) -> TensorDictBase:
        data = self._storage.get(rows)
        return self._on_device(self._transform(data) if self._transform else data)

    def update_tensordict_priority(self, sample: TensorDictBase, key: str = "td_error") -> None:
        """Sets each sampled item's priority from its largest absolute `key` over living agents."""
        if not isinstance(self._sampler, Prioritized):
            raise Fault(CANNOT_BUILD("only a prioritized buffer has priorities"))
        tensors = leaves(sample)
        names = [name for name in tensors if name in (key, f"{group_of(name)}.{key}")]
        _require(bool(names), f"the sample has no `{key}`, at its root or in a group")
        for name in names:
            errors = tensors[name].detach().abs()
            if (alive := tensors.get(f"{group_of(name)}.mask")) is not None:
                errors = errors * alive.reshape(*alive.shape, *[1] * (errors.ndim - alive.ndim))
            greatest = errors.reshape(tensors[INDEX].numel(), -1).amax(1)
            with self._replay_lock:
                self._sampler.update_priority(tensors[INDEX], greatest, source=name)

    def divide(self, starts: Tensor, withheld: Tensor, skipped: Tensor | None = None) -> None:
        """Splits a loaded dataset into episodes and a validation set, by `[frame]` masks.

        True marks an episode's first step in `starts`, a validation step in `withheld`, and a step
        that is not used at all in `skipped`.
        """
        if skipped is not None:
            starts, withheld = starts | (skipped != skipped.roll(1)), withheld | skipped
        self._skipped = skipped
        self._ring.divide(starts, withheld)
        self._sampler.extend(torch.arange(len(self)))

    def withheld(self, count: int) -> TensorDictBase | None:
        """Returns up to `count` evenly spaced rows of the validation set, if there is one."""
        rows = self._storage.living(withheld=True)
        if self._skipped is not None:
            rows = rows[~self._skipped[rows // self._storage.agents]]
        return self._storage.get(rows[:: -(-len(rows) // count)]) if len(rows) else None

    def snapshot(self, *, steps: bool = True) -> dict[str, Any]:
        """Returns the sampler's state and, with `steps`, the contents, for a checkpoint."""
        held = self._storage.state_dict() if steps else None
        return {"steps": held, "sampler": self._sampler.state_dict()}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        if snapshot["steps"]:
            self._storage.load_state_dict(snapshot["steps"])
        self._sampler.load_state_dict(snapshot["sampler"])

    def has_living(self) -> bool:
        """Returns whether the buffer holds a living agent's step that can be sampled."""
        newest = self._storage.rows(self._ring.frames(self._ring.newest))
        return bool(self._storage.is_live(newest).any() or len(self._storage.living()))

    def contents(self) -> TensorDictBase:
        """Returns a copy of the contents as one `[env, time]` batch, oldest first."""
        frames = self._ring.frames(self.shape[1]).T
        flat = self._ring.read(frames.flatten())
        tensors = {key: tensor.unflatten(0, frames.shape) for key, tensor in flat.items()}
        return nest(tensors, Tree(along(self._ring.specs, Axis(TIME, self.shape[1]))))

    def allocated(self) -> dict[str, Tensor]:
        """Returns `[env, time, ...]` views of each stored key at full capacity, filled or not."""
        return {
            key: column.unflatten(0, (-1, self._ring.envs)).transpose(0, 1)
            for key, column in self._ring.columns.items()
        }

    def _over_env_and_time(self, data: Any) -> TensorDictBase:
        if not isinstance(data, TensorDictBase):
            raise Fault(WRITE_REFUSED(f"a batch is a TensorDict, not a {type(data).__name__}"))
        if not data.ndim or data.shape[:-1] != self._env_shape or not data.shape[-1]:
            expected = ", ".join([*(f"{ENV}={size}" for size in self._env_shape), TIME])
            message = f"the batch is {list(data.shape)}, but the buffer takes [{expected}]"
            fix = "write a whole batch as collected: the buffer finds the group and the agent axis"
            raise Fault(WRITE_REFUSED(message, help=fix))
        if data.shape[-1] > self._ring.steps:
            capacity = len(self._ring.successor)
            message = f"a capacity of {capacity} frames cannot hold one write of {data.numel()}"
            raise Fault(WRITE_REFUSED(message))
        return data.reshape(self._ring.envs, data.shape[-1])

    def _on_device(self, data: TensorDictBase) -> TensorDictBase:
        return data if self._sample_device is None else data_on(data, self._sample_device)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise Fault(CANNOT_BUILD(message))


def _check_sampler(name: str, slice_len: int | None, batch_size: int | None) -> None:
    names = ("uniform", "prioritized", *_SLICE_SAMPLERS)
    _require(name in names, f"`sampler` is {listing(names, 'or')}, not `{name}`")
    together = "`slice_len` and the `slice` sampler, or `episode`, go together"
    _require((name in _SLICE_SAMPLERS) == bool(slice_len), together)
    if slice_len:
        _require(slice_len > 0, f"`slice_len` is 1 or more, not {slice_len}")
        message = f"{batch_size} rows do not make whole slices of {slice_len}"
        _require(not (batch_size or 0) % slice_len, message)


def _gammas(specs: Specs, gamma: float | Mapping[str, float]) -> dict[str, float]:
    gammas = {}
    for prefix in rewarded(specs):
        value = gamma.get(prefix.rstrip("."), -1) if isinstance(gamma, Mapping) else gamma
        _require(0 <= value <= 1, f"`gamma` needs a value from 0 to 1 for `{prefix}reward`")
        gammas[prefix] = value
    return gammas


def _row_group(specs: Specs, layout: Sequence[str]) -> str | None:
    """Returns the group's name if the layout makes each agent's step a row, or else None."""
    if tuple(layout) == (ENV, TIME):
        return None
    message = f"the layout is {list(layout)}, not `[env, time]` or `[env, time, agent]`"
    _require(tuple(layout) == (ENV, TIME, AGENT), message)
    groups = list(agent_axes(specs))
    if len(groups) > 1:
        message = f"rows of one agent are of one group, but the env has {listing(groups)}"
        fix = "name one with `group`, or use the layout `[env, time]`"
        raise Fault(CANNOT_BUILD(message, help=fix))
    return groups[0] if groups else None
