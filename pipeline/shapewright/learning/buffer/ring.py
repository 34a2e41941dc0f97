"""The buffer's storage: a circular `[env, time]` array that stores no `next` observation twice."""

import tempfile
from collections.abc import Hashable, Iterable, Mapping
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright import linux, machine
from shapewright.backend.graphs.calls import is_tracing
from shapewright.backend.tensors import dtype_name, quick_view, torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS, WRITE_REFUSED
from shapewright.diagnostics.wording import in_bytes
from shapewright.shapes import DTYPES, ENV, Axis, DType, Spec, Specs
from shapewright.shapes.batches import agent_axes, rewarded
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import NEXT, following, group_of
from shapewright.shapes.spec import unnamed

_DONE = following("done")


class Allocator(NamedTuple):
    """Allocates zeroed tensors on `device` or, given a `folder`, as memory-mapped files there."""

    device: torch.device
    folder: Path | None = None

    @property
    def is_lazy(self) -> bool:
        """Whether a tensor takes no memory until it is written."""
        return self.device.type == "cpu" and not self.folder

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        if self.folder:
            return _mapped(self.folder, prod(shape), dtype).view(shape)
        if self.is_lazy:
            return torch.from_numpy(np.zeros(shape, dtype))
        try:
            return torch.zeros(shape, dtype=torch_dtype(dtype), device=self.device)
        except torch.OutOfMemoryError:
            free, total = map(in_bytes, torch.cuda.mem_get_info(self.device))
            size = in_bytes(prod(shape) * DTYPES[dtype].bytes)
            message = f"the buffer needs {size} more, but `{self.device}` has {free} of {total}"
            fix = "lower `buffer.capacity`, or use `buffer.storage: disk`"
            raise Fault(MACHINE_LACKS(message, "buffer.capacity", "device", help=fix)) from None


def _mapped(folder: Path, count: int, dtype: DType) -> Tensor:
    """Returns `count` zeros mapped to a file in `folder`, which is gone when the process ends."""
    machine.refuse_on_windows("buffers on disk", "buffer.storage", "use `memory`")
    size = count * DTYPES[dtype].bytes
    try:
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            linux.reserve_space(file, size)
            return torch.from_file(file.name, shared=True, size=count, dtype=torch_dtype(dtype))
    except OSError as error:
        message = f"the buffer cannot put {in_bytes(size)} in `{folder}`: {error.strerror}"
        raise Fault(MACHINE_LACKS(message, "buffer.capacity", "buffer.storage")) from None


class Ring:
    """A circular store of the steps of several envs.

    A frame is one step of one env. Its index is `step * envs + env`, so a write is contiguous.

    If both `key` and `next.key` exist, the key is carried: `next.key` is not stored, but read from
    the following frame. Where no frame follows (at an episode's end, at a gap between writes, and
    at the newest step), the value of `next.key` is kept in a side table.
    """

    def __init__(self, specs: Specs, envs: int, steps: int, allocator: Allocator) -> None:
        self.envs, self.steps, self.device = envs, steps, allocator.device
        self._allocator = allocator
        self.specs: dict[str, Spec] = {}
        self.carried = [key for key in specs if following(key) in specs]
        self.late_keys: list[str] = []
        """The keys that have no spec until the first write shows their shape."""
        self.columns: dict[str, Tensor] = {}
        """Each stored key, as `[frame, ...]`."""
        for key, spec in specs.items():
            self.allocate(key, spec)
        reserved = steps * envs if allocator.is_lazy else envs
        self._side = {key: self._zeros(specs[key], reserved) for key in self.carried}
        self._clock = torch.zeros((), dtype=torch.int64)
        """`written` as a tensor, so that a compiled graph does not bake in its value."""
        self.successor = allocator.zeros((steps * envs,), "int64")
        """The index of the frame after each frame. Negative if `next` is stored separately."""
        self.episode = allocator.zeros((steps * envs,), "int64")
        """Each frame's episode id, new after a break in the data. Negative for held-out frames."""
        self.clear()

    def allocate(self, key: str, spec: Spec) -> None:
        self.specs[key] = spec
        if key not in map(following, self.carried):
            self.columns[key] = self._zeros(spec, self.steps * self.envs)

    def spec_like(self, key: str, frames: Tensor) -> Spec:
        """Returns a spec for a key that has none, from a `[frame, ...]` tensor of its values."""
        agents = agent_axes(self.specs).get(group_of(key) or "")
        batch = (Axis(ENV, self.envs), *([agents] if agents else []))
        dtype = declarable(dtype_name(frames))
        return Spec("continuous", dtype, unnamed(frames.shape[len(batch) :]), batch)

    def clear(self) -> None:
        self.written = 0
        """The number of steps ever written per env, including those since overwritten."""
        self.newest = 0
        """The length of the time axis of the most recently written batch."""
        self._episodes = 0
        self.row_cache: dict[Hashable, Tensor] = {}
        """Buffer indices that samplers cache, such as those of living agents. Writes clear it."""
        self.has_held_out = False
        self.rewarded_dead: set[str] = set()
        """The groups, as prefixes such as `archers.`, in which a dead agent has been rewarded."""
        self._slots = self.envs
        self._free = list(range(self._slots))

    def __len__(self) -> int:
        return min(self.written, self.steps) * self.envs

    def frames(self, count: int) -> Tensor:
        """Returns the frame indices of the newest `count` steps, `[time, env]`, oldest first."""
        steps = torch.arange(self.written - count, self.written, device=self.device) % self.steps
        return steps[:, None] * self.envs + torch.arange(self.envs, device=self.device)

    def append(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Writes validated `[env, time, ...]` tensors, and returns their frame indices."""
        data = {key: self._packed(key, batch[key].detach()).transpose(0, 1) for key in self.specs}
        count = len(next(iter(data.values())))
        continues = torch.ones(count, self.envs, dtype=torch.bool, device=self.device)
        continues[-1] = False
        continues[:-1] &= self._continues(
            {key: tensor[:-1] for key, tensor in data.items()},
            {key: data[key][1:] for key in self.carried},
            (count - 1, self.envs),
        )
        resumed, last_ids = self._join_newest({key: data[key][0] for key in self.carried})

        overwritten = max(0, self.written + count - max(self.steps, self.written))
        self.written, self.newest, self.row_cache = self.written + count, count, {}
        self._clock.fill_(self.written)
        frames = self.frames(count)
        old = self.successor[frames[count - overwritten :]]
        self._free += (-1 - old[old < 0]).tolist()

        slots = self._take_slots(int((~continues).sum()))
        successors = (frames + self.envs) % len(self.successor)
        successors[~continues] = -1 - slots
        self.successor[frames] = successors
        self.episode[frames] = self._number_episodes(continues, resumed, last_ids)
        for key, column in self.columns.items():
            column[frames] = data[key]
        for key, side in self._side.items():
            side[slots] = data[following(key)][~continues]
        self._note_late_rewards(data)
        return frames

    def divide(self, starts: Tensor, withheld: Tensor) -> None:
        """Renumbers a dataset's episodes, from `[frame]` masks of first and held-out frames."""
        episode = self.episode[: len(starts)]
        starts = starts | (episode != episode.roll(1)) | (withheld != withheld.roll(1))
        episode.copy_(starts.cumsum(0) * torch.where(withheld, -1, 1))
        self.has_held_out, self.row_cache = bool(withheld.any()), {}

    def neighbours(self, frames: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the frame indices `offsets` steps from `frames`, `[frame, offset]`, and a mask.

        The mask is False where that step is in another episode or is not stored. The index there is
        the one from `frames`.
        """
        frames = frames[:, None]
        age = (self._clock - 1 - frames // self.envs) % self.steps - offsets
        others = (frames + offsets * self.envs) % len(self.successor)
        is_held = (age >= 0) & (age < self._clock.clamp(max=self.steps))
        valid = is_held & (self.episode[others] == self.episode[frames])
        return torch.where(valid, others, frames), valid

    def read(
        self, frames: Tensor, agents: Tensor | None = None, keys: Iterable[str] | None = None
    ) -> dict[str, Tensor]:
        """Returns stored tensors by key at `frames`. `agents` selects one agent in each frame."""

        def take(source: Tensor, key: str, indices: Tensor, agent: Tensor | None) -> Tensor:
            if agent is None or len(self.specs[key].batch) == 1:
                return source.index_select(0, indices)
            return source.flatten(0, 1).index_select(0, indices * source.shape[1] + agent)

        successors = self.successor.index_select(0, frames)
        is_last = successors < 0
        # `nonzero` would stop a trace, and wait for a GPU. Without it, both tables are read.
        last = is_last.nonzero()[:, 0] if is_last.is_cpu and not is_tracing() else slice(None)
        slots = (-1 - successors[last]).clamp(min=0)
        last_agents = None if agents is None else agents[last]
        successors = successors.clamp(min=0)
        tensors = {}
        for key in self.specs if keys is None else keys:
            if key in self.columns:
                tensor = take(self.columns[key], key, frames, agents)
            else:
                current = key.removeprefix(f"{NEXT}.")
                tensor = take(self.columns[current], key, successors, agents)
                side = take(self._side[current], key, slots, last_agents)
                if isinstance(last, Tensor):
                    tensor.index_copy_(0, last, side)
                else:
                    tensor = torch.where(is_last.view(-1, *[1] * (side.ndim - 1)), side, tensor)
            tensors[key] = self._unpacked(key, tensor)
        return tensors

    @property
    def bytes(self) -> int:
        side = [table[: self._slots] for table in self._side.values()]
        held = [*self.columns.values(), *side, self.successor, self.episode]
        return sum(tensor.nbytes for tensor in held)

    def state_dict(self) -> dict[str, Any]:
        return {
            "columns": {key: _front(column, len(self)) for key, column in self.columns.items()},
            "side": {key: _front(side, self._slots) for key, side in self._side.items()},
            "successor": _front(self.successor, len(self)),
            "episode": _front(self.episode, len(self)),
            "sizes": [self.envs, self.steps],
            "counts": [self.written, self.newest, self._episodes, self._slots],
            "free": list(self._free),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["sizes"] != [self.envs, self.steps]:
            raise ValueError(f"the state holds {state['sizes']}, not {[self.envs, self.steps]}")
        held = len(state["successor"])
        for key in self.late_keys:
            if key in state["columns"] and key not in self.specs:
                self.allocate(key, self.spec_like(key, state["columns"][key]))
        saved, expected = (
            {key: (list(column.shape[1:]), column.dtype) for key, column in columns.items()}
            for columns in (state["columns"], self.columns)
        )
        if saved != expected:
            raise ValueError(f"the state holds {saved}, not {expected}")
        for key, column in self.columns.items():
            column[:held] = state["columns"][key]
        for key, side in state["side"].items():
            self._reserve(key, len(side))[: len(side)] = side
        self.successor[:held] = state["successor"]
        self.episode[:held] = state["episode"]
        self.written, self.newest, self._episodes, self._slots = state["counts"]
        self._clock.fill_(self.written)
        self._free, self.row_cache = list(state["free"]), {}
        self._note_late_rewards(state["columns"])

    def _note_late_rewards(self, steps: Mapping[str, Tensor]) -> None:
        for prefix in rewarded(self.specs):
            mask, rewards = steps.get(f"{prefix}mask"), steps[following(f"{prefix}reward")]
            if not prefix or mask is None or mask.shape != rewards.shape[:-1]:
                continue
            if rewards[~mask.bool()].any():
                self.rewarded_dead.add(prefix)

    def _continues(
        self, step: Mapping[str, Tensor], next_step: Mapping[str, Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        """Returns True where `step` is not done and its next observations start `next_step`."""
        checks = [quick_view(step[following(k)]) == quick_view(next_step[k]) for k in self.carried]
        checks += [~step[_DONE].bool()] if _DONE in step else []
        result = torch.ones(shape, dtype=torch.bool, device=self.device)
        for check in checks:
            result &= torch.as_tensor(check.all(tuple(range(len(shape), check.ndim))))
        return result

    def _join_newest(self, first: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Links a new batch to the stored steps. Returns which envs continue, and episode ids."""
        (newest,) = self.frames(1)
        if not self.written:
            return torch.zeros_like(newest, dtype=torch.bool), torch.zeros_like(newest)
        slots = -1 - self.successor[newest]
        step = {following(key): side[slots] for key, side in self._side.items()}
        step |= {_DONE: self.columns[_DONE][newest]} if _DONE in self.columns else {}
        resumed = self._continues(step, first, (self.envs,))
        self._free += slots[resumed].tolist()
        self.successor[newest[resumed]] = (newest[resumed] + self.envs) % len(self.successor)
        return resumed, self.episode[newest]

    def _number_episodes(self, continues: Tensor, resumed: Tensor, last_ids: Tensor) -> Tensor:
        starts = ~torch.cat([resumed[None], continues[:-1]])
        new_ids = self._episodes + starts.flatten().cumsum(0).view_as(starts)
        self._episodes = int(new_ids[-1, -1])
        # New ids exceed all older ones, so a running maximum extends each id over its episode.
        return torch.where(starts, new_ids, last_ids).cummax(0).values

    def _take_slots(self, count: int) -> Tensor:
        if (missing := count - len(self._free)) > 0:
            more = min(max(missing, self._slots), len(self.successor) - self._slots)
            for key in self._side:
                self._reserve(key, self._slots + more)
            self._free += range(self._slots, self._slots + more)
            self._slots += more
        taken = self._free[-count:]
        del self._free[-count:]
        return torch.tensor(taken, device=self.device)

    def _reserve(self, key: str, rows: int) -> Tensor:
        """Returns a key's side table, after growing it to at least `rows` rows."""
        if len(side := self._side[key]) < rows:
            self._side[key] = self._zeros(self.specs[key], rows)
            self._side[key][: len(side)] = side
        return self._side[key]

    def _zeros(self, spec: Spec, count: int) -> Tensor:
        stored = spec.stored()
        return self._allocator.zeros((count, *stored.shape[1:]), stored.dtype)

    def _packed(self, key: str, tensor: Tensor) -> Tensor:
        if scale := self.specs[key].byte_scale:
            floats, tensor = tensor, (tensor * scale).round().to(torch.uint8)
            if not torch.equal(self._unpacked(key, tensor), floats):
                message = f"`{key}` is planned as bytes divided by {scale}, but has other values"
                raise Fault(WRITE_REFUSED(message, "transforms"))
        return tensor.to(self.device)

    def _unpacked(self, key: str, tensor: Tensor) -> Tensor:
        spec = self.specs[key]
        return tensor.to(torch_dtype(spec.dtype)) / spec.byte_scale if spec.byte_scale else tensor


def _front(tensor: Tensor, count: int) -> Tensor:
    """Returns `tensor[:count]` on the CPU, such that `torch.save` writes only that part."""
    return torch.from_numpy(tensor[:count].numpy(force=True))
