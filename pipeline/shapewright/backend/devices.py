"""Which device a process has, and how tensors reach it and leave it with the fewest waits.

The host runs ahead of a GPU until it reads a number, or copies from memory that is not pinned.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, TypeVar

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.utils._pytree import tree_leaves

from shapewright import machine
from shapewright.backend.collectives import local_rank, world_size
from shapewright.backend.tensors import dotted, leaves
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.diagnostics.wording import in_bytes
from shapewright.plan import Device, Plan

K = TypeVar("K")
CPU = torch.device("cpu")
_ALIGNMENT = 256
"""In bytes, as CUDA aligns a tensor of its own."""
_unchecked: ContextVar[list[tuple[Tensor, Callable[[], object]]] | None]
_unchecked = ContextVar("unchecked", default=None)


def device_of(wanted: Device) -> torch.device:
    """Returns this process's device. Unless one GPU is named, a machine's processes take turns."""
    if not _is_here(wanted):
        raise _lacking(wanted)
    if wanted == "cpu" or not _gpus():
        return CPU
    if ":" in wanted:
        return torch.device(wanted)
    index = local_rank() % _gpus() if world_size() > 1 else torch.cuda.current_device()
    return torch.device("cuda", index)


def for_this_machine(plan: Plan, stored: Plan | None, warn: Warn) -> Plan:
    """Returns a trained run's Plan, with `auto` if the device that it has had is not here.

    Raises a Fault if another device is asked for, and is not here.
    """
    if _is_here(plan.device):
        return plan
    if stored and stored.device != plan.device:
        raise _lacking(plan.device)
    message = f"this machine has no `{plan.device}`, so `{device_of('auto')}` takes its place"
    warn(MACHINE_LACKS(message, "device", help="say `device=auto`").as_warning())
    return plan.model_copy(update={"device": "auto"})


def _lacking(wanted: Device) -> Fault:
    found = f"only {_gpus()}, from `cuda:0` on" if _gpus() else "no CUDA device"
    message = f"`device` is `{wanted}`, but torch {torch.__version__} finds {found}"
    return Fault(MACHINE_LACKS(message, "device", help="use `device=auto` or `device=cpu`"))


def require_room_for_pool(snapshot: Mapping[str, Any], count: int, device: torch.device) -> None:
    """Raises a Fault unless a device has the memory for `count` such self-play snapshots."""
    size = sum(leaf.nbytes for leaf in tree_leaves(snapshot) if isinstance(leaf, Tensor))
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else machine.memory()
    needed = 2 * size * count  # a snapshot that has played is also held as a network
    if memory and needed > memory:
        message = (
            f"a pool of {count} snapshots needs up to {in_bytes(needed)}, "
            f"but `{device}` has {in_bytes(memory)}"
        )
        fix = f"set `self_play.pool` to {max(1, memory // (2 * size))} or less"
        raise Fault(MACHINE_LACKS(message, "self_play.pool", help=fix))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Is `tensor.to(device)`, but goes to a GPU through pinned memory, with no wait."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def uploaded(tensors: Mapping[K, Tensor], device: torch.device) -> dict[K, Tensor]:
    """Returns the tensors on a device. All that the host holds cross in one transfer."""
    own = {key: each for key, each in tensors.items() if each.is_cpu and not each.requires_grad}
    if own and device.type == "cuda":
        packet = torch.empty(sum(map(_room, own.values())), dtype=torch.uint8, pin_memory=True)
        for key, place in _parts(packet, own).items():
            place.copy_(own[key])
        tensors = {**tensors, **_parts(packet.to(device, non_blocking=True), own)}
    return {key: each.to(device) for key, each in tensors.items()}


def data_on(data: TensorDictBase, device: torch.device) -> TensorDictBase:
    """Is `data.to(device)`, by way of `uploaded`."""
    if data.device == device or device.type != "cuda":
        return data.to(device)
    tensors = uploaded(leaves(data), device)
    moved = data.named_apply(lambda key, _: tensors[dotted(key)], nested_keys=True, device=device)
    assert moved is not None
    return moved


def downloaded(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors on the CPU, after one wait. Any deferred checks are made with it."""
    unchecked = _unchecked.get() or []
    checks, unchecked[:] = unchecked[:], []
    own: dict[str | None, Tensor] = {k: each for k, each in tensors.items() if not each.is_cpu}
    if checks:
        own[None] = torch.stack([number.double() for number, _ in checks])
    if not own:
        return dict(tensors)
    size = sum(map(_room, own.values()))
    packet = next(iter(own.values())).new_empty(size, dtype=torch.uint8)
    for key, place in _parts(packet, own).items():
        place.copy_(own[key].detach())
    own = _parts(torch.empty(size, dtype=torch.uint8, pin_memory=True).copy_(packet), own)
    for number, (_, refuse) in zip(own[None].tolist() if checks else (), checks, strict=True):
        if not math.isfinite(number):
            refuse()
    return {key: own.get(key, each) for key, each in tensors.items()}


def unless_finite(number: Tensor, refuse: Callable[[], object]) -> None:
    """Calls `refuse` if the number is not finite: now, or when `deferring_checks` says."""
    if not number.is_cpu and (unchecked := _unchecked.get()) is not None:
        unchecked.append((number.detach(), refuse))
    elif not math.isfinite(number.item()):
        refuse()


@contextmanager
def deferring_checks() -> Iterator[None]:
    """A block in which a number on a GPU is checked with the next download, or at the end.

    They are also checked after an error, whose cause may well be such a number.
    """
    token = _unchecked.set([])
    try:
        yield
    finally:
        try:
            downloaded({})
        finally:
            _unchecked.reset(token)


def _is_here(wanted: Device) -> bool:
    kind, _, index = wanted.partition(":")
    return kind != "cuda" or int(index or 0) < _gpus()


def _gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _room(tensor: Tensor) -> int:
    return tensor.nbytes + -tensor.nbytes % _ALIGNMENT


def _parts(packet: Tensor, like: Mapping[K, Tensor]) -> dict[K, Tensor]:
    """Returns views of bytes. Without `data`, autograd would take a change of one for all."""
    starts = accumulate(map(_room, like.values()), initial=0)
    return {
        key: packet[start : start + each.nbytes].view(each.dtype).view(each.shape).data
        for (key, each), start in zip(like.items(), starts, strict=False)
    }
