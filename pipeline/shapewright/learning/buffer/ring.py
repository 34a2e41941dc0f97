"""An `[env, time]` ring that holds each observation once."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from shapewright.backend.tensors import dtype_name, torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import WRITE_REFUSED
from shapewright.learning.buffer.allocation import Allocator
from shapewright.shapes import ENV, Axis, Spec, Specs
from shapewright.shapes.axis import unnamed
from shapewright.shapes.batches import agent_axes, rewarded
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import NEXT, following, group_of

_DONE = following("done")


class Ring:
    """Steps of several envs. A frame's number is `step * envs + env`, so a write is contiguous.

    A key that has a `next` twin is carried: its twin is not stored, but found at the frame's
    successor. Where no frame follows (at an episode's end, at a gap between writes, and at the
    newest step) the twin is kept in a side table.
    """

    def __init__(self, specs: Specs, envs: int, steps: int, place: Allocator) -> None:
        self.envs, self.steps, self.device = envs, steps, place.device
        self._place = place
        self.specs: dict[str, Spec] = {}
        self.carried = [key for key in specs if following(key) in specs]
        self.late_keys: list[str] = []
        """Keys whose shapes only a first write, or a saved state, will give."""
        self.columns: dict[str, Tensor] = {}
        """Each stored key, as `[frame, ...]`."""
        for key, spec in specs.items():
            self.allocate(key, spec)
        self._side = {key: self._zeros(specs[key], envs) for key in self.carried}
        self.successor = place.zeros((steps * envs,), "int64")
        """The next frame of the same episode, or else `-1 - slot` in the side table."""
        self.episode = place.zeros((steps * envs,), "int64")
        """A number that the frames of one unbroken run of one env share, and no others.

        It is negative where the frames are withheld from sampling.
        """
        self.clear()

    def allocate(self, key: str, spec: Spec) -> None:
        self.specs[key] = spec
        if key not in map(following, self.carried):
            self.columns[key] = self._zeros(spec, self.steps * self.envs)

    def spec_like(self, key: str, frames: Tensor) -> Spec:
        """The spec of a late key, from a tensor with one axis for both env and time."""
        agents = agent_axes(self.specs).get(group_of(key) or "")
        batch = (Axis(ENV, self.envs), *([agents] if agents else []))
        dtype = declarable(dtype_name(frames))
        return Spec("continuous", dtype, unnamed(frames.shape[len(batch) :]), batch)

    def clear(self) -> None:
        self.written = 0
        """Steps written since the start, of which the last `steps` are held."""
        self.newest = 0
        """Steps in the last write."""
        self._episodes = 0
        self.listed: dict[Hashable, Tensor] = {}
        """Rows that samplers have listed. They are forgotten when the steps change."""
        self.withholds = False
        self.paid_late: set[str] = set()
        """The prefixes of the rewards that have been paid to an absent agent."""
        self._slots = min(map(len, self._side.values()), default=self.envs)
        self._free = list(range(self._slots))

    def __len__(self) -> int:
        """Frames held."""
        return min(self.written, self.steps) * self.envs

    def frames(self, count: int) -> Tensor:
        """The numbers of the newest `count` steps' frames, as `[time, env]`, oldest first."""
        steps = torch.arange(self.written - count, self.written, device=self.device) % self.steps
        return steps[:, None] * self.envs + torch.arange(self.envs, device=self.device)

    def append(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Writes `[env, time, ...]` tensors that are known to fit. Returns their frames."""
        data = {key: self._packed(key, batch[key].detach()).transpose(0, 1) for key in self.specs}
        count = len(next(iter(data.values())))
        goes_on = torch.ones(count, self.envs, dtype=torch.bool, device=self.device)
        goes_on[-1] = False
        goes_on[:-1] &= self._continues(
            {key: tensor[:-1] for key, tensor in data.items()},
            {key: data[key][1:] for key in self.carried},
            (count - 1, self.envs),
        )
        resumed, earlier = self._join_newest({key: data[key][0] for key in self.carried})

        overwritten = max(0, self.written + count - max(self.steps, self.written))
        self.written, self.newest, self.listed = self.written + count, count, {}
        frames = self.frames(count)
        old = self.successor[frames[count - overwritten :]]
        self._free += (-1 - old[old < 0]).tolist()

        slots = self._take_slots(int((~goes_on).sum()))
        successors = (frames + self.envs) % len(self.successor)
        successors[~goes_on] = -1 - slots
        self.successor[frames] = successors
        self.episode[frames] = self._number_episodes(goes_on, resumed, earlier)
        for key, column in self.columns.items():
            column[frames] = data[key]
        for key, side in self._side.items():
            side[slots] = data[following(key)][~goes_on]
        self._note_late_rewards(data)
        return frames

    def divide(self, starts: Tensor, withheld: Tensor) -> None:
        """Tells a ring of one env, once written, where episodes start and which are withheld."""
        episode = self.episode[: len(starts)]
        starts = starts | (episode != episode.roll(1)) | (withheld != withheld.roll(1))
        episode.copy_(starts.cumsum(0) * torch.where(withheld, -1, 1))
        self.withholds, self.listed = bool(withheld.any()), {}

    def around(self, frames: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The frames that lie some steps from each of `frames`, and whether they are there at all.

        One that is of another episode, or beyond the ring's seam, is replaced by the given frame.
        """
        frames = frames[:, None]
        age = (self.written - 1 - frames // self.envs) % self.steps - offsets
        others = (frames + offsets * self.envs) % len(self.successor)
        is_held = (age >= 0) & (age < min(self.written, self.steps))
        is_there = is_held & (self.episode[others] == self.episode[frames])
        return torch.where(is_there, others, frames), is_there

    def read(
        self, frames: Tensor, agents: Tensor | None = None, keys: Iterable[str] | None = None
    ) -> dict[str, Tensor]:
        """Keys at the given frames, and of the given agents where they have an agent axis."""

        def take(source: Tensor, key: str, at: Tensor, of: Tensor | None) -> Tensor:
            if of is None or len(self.specs[key].batch) == 1:
                return source.index_select(0, at)
            return source.flatten(0, 1).index_select(0, at * source.shape[1] + of)

        successors = self.successor.index_select(0, frames)
        is_last = successors < 0
        # A GPU reads every row from both places, since the host would wait to pick some out.
        last = is_last.nonzero()[:, 0] if is_last.is_cpu else slice(None)
        slots = (-1 - successors[last]).clamp(min=0)
        their_agents = None if agents is None else agents[last]
        successors = successors.clamp(min=0)
        found = {}
        for key in self.specs if keys is None else keys:
            if key in self.columns:
                tensor = take(self.columns[key], key, frames, agents)
            else:
                now = key.removeprefix(f"{NEXT}.")
                tensor = take(self.columns[now], key, successors, agents)
                twins = take(self._side[now], key, slots, their_agents)
                if isinstance(last, Tensor):
                    tensor.index_copy_(0, last, twins)
                else:
                    tensor = torch.where(is_last.view(-1, *[1] * (twins.ndim - 1)), twins, tensor)
            found[key] = self._unpacked(key, tensor)
        return found

    @property
    def bytes(self) -> int:
        held = [*self.columns.values(), *self._side.values(), self.successor, self.episode]
        return sum(tensor.nbytes for tensor in held)

    def state_dict(self) -> dict[str, Any]:
        return {
            "columns": {key: _front(each, len(self)) for key, each in self.columns.items()},
            "side": {key: side.cpu() for key, side in self._side.items()},
            "successor": _front(self.successor, len(self)),
            "episode": _front(self.episode, len(self)),
            "sizes": [self.envs, self.steps],
            "counts": [self.written, self.newest, self._episodes, self._slots],
            "free": list(self._free),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        def forms(columns: Mapping[str, Tensor]) -> dict[str, Any]:
            return {key: (list(each.shape[1:]), each.dtype) for key, each in columns.items()}

        if state["sizes"] != [self.envs, self.steps]:
            raise ValueError(f"the state holds {state['sizes']}, not {[self.envs, self.steps]}")
        held = len(state["successor"])
        for key in self.late_keys:
            if key in state["columns"] and key not in self.specs:
                self.allocate(key, self.spec_like(key, state["columns"][key]))
        if forms(state["columns"]) != forms(self.columns):
            raise ValueError(
                f"the state holds {forms(state['columns'])}, not {forms(self.columns)}"
            )
        for key, column in self.columns.items():
            column[:held] = state["columns"][key]
        self._side = {key: side.to(self.device, copy=True) for key, side in state["side"].items()}
        self.successor[:held] = state["successor"]
        self.episode[:held] = state["episode"]
        self.written, self.newest, self._episodes, self._slots = state["counts"]
        self._free, self.listed = list(state["free"]), {}
        self._note_late_rewards(state["columns"])

    def _note_late_rewards(self, steps: Mapping[str, Tensor]) -> None:
        for owner in rewarded(self.specs):
            mask, rewards = steps.get(f"{owner}mask"), steps[following(f"{owner}reward")]
            if not owner or mask is None or mask.shape != rewards.shape[:-1]:
                continue
            if rewards[~mask.bool()].any():
                self.paid_late.add(owner)

    def _continues(
        self, step: Mapping[str, Tensor], then: Mapping[str, Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        """Whether `then` starts just where `step` ended. Nothing is taken on trust."""
        checks = [step[following(key)] == then[key] for key in self.carried]
        checks += [~step[_DONE].bool()] if _DONE in step else []
        result = torch.ones(shape, dtype=torch.bool, device=self.device)
        for check in checks:
            result &= check.unsqueeze(-1).flatten(len(shape)).all(-1)
        return result

    def _join_newest(self, first: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Links the newest step to the next write. Returns for which envs, and their episodes."""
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

    def _number_episodes(self, goes_on: Tensor, resumed: Tensor, earlier: Tensor) -> Tensor:
        starts = ~torch.cat([resumed[None], goes_on[:-1]])
        fresh = self._episodes + starts.flatten().cumsum(0).view_as(starts)
        self._episodes = int(fresh[-1, -1])
        # Fresh numbers exceed all earlier ones, so a running maximum carries each to its end.
        return torch.where(starts, fresh, earlier).cummax(0).values

    def _take_slots(self, count: int) -> Tensor:
        if (missing := count - len(self._free)) > 0:
            more = min(max(missing, self._slots), len(self.successor) - self._slots)
            for key, side in self._side.items():
                self._side[key] = self._zeros(self.specs[key], self._slots + more)
                self._side[key][: self._slots] = side
            self._free += range(self._slots, self._slots + more)
            self._slots += more
        taken = self._free[-count:]
        del self._free[-count:]
        return torch.tensor(taken, device=self.device)

    def _zeros(self, spec: Spec, count: int) -> Tensor:
        stored = spec.stored()
        return self._place.zeros((count, *stored.shape[1:]), stored.dtype)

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
    """Of a plain slice, `torch.save` would write the whole tensor."""
    return torch.from_numpy(tensor[:count].numpy(force=True))
