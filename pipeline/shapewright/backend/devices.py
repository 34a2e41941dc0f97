"""Chooses a process's device, and moves tensors to and from it while rarely waiting for a GPU.

The CPU waits for a GPU whenever it reads a value from it, or uploads memory that is not pinned.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.utils._pytree import tree_leaves

from shapewright import machine
from shapewright.backend.collectives import local_rank, world_size
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.diagnostics.wording import in_bytes
from shapewright.plan import Device, Plan

CPU = torch.device("cpu")
_unchecked: ContextVar[list[tuple[Tensor, Callable[[], object]]] | None]
_unchecked = ContextVar("unchecked", default=None)


def device_of(name: Device) -> torch.device:
    """Returns this process's device. By default, a machine's processes are spread over its GPUs."""
    if not _is_available(name):
        raise _lacking(name)
    if name == "cpu" or not _gpus():
        return CPU
    if ":" in name:
        return torch.device(name)
    index = local_rank() % _gpus() if world_size() > 1 else torch.cuda.current_device()
    return torch.device("cuda", index)


def for_this_machine(plan: Plan, stored: Plan | None, warn: Warn) -> Plan:
    """Returns `plan`, with `device: auto` and a warning if this machine lacks its device.

    `stored` is the Plan that the run saved. A missing device that differs from the stored one was
    the user's own choice, and raises a Fault.
    """
    if _is_available(plan.device):
        return plan
    if stored and stored.device != plan.device:
        raise _lacking(plan.device)
    message = f"this machine has no `{plan.device}`, so `{device_of('auto')}` takes its place"
    warn(MACHINE_LACKS(message, "device", help="say `device=auto`").as_warning())
    return plan.model_copy(update={"device": "auto"})


def _lacking(name: Device) -> Fault:
    available = f"only {_gpus()}, from `cuda:0` on" if _gpus() else "no CUDA device"
    message = f"`device` is `{name}`, but torch {torch.__version__} finds {available}"
    return Fault(MACHINE_LACKS(message, "device", help="use `device=auto` or `device=cpu`"))


def require_room_for_pool(snapshot: Mapping[str, Any], count: int, device: torch.device) -> None:
    """Raises a Fault unless `count` self-play snapshots the size of `snapshot` fit the device."""
    size = sum(leaf.nbytes for leaf in tree_leaves(snapshot) if isinstance(leaf, Tensor))
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else machine.memory()
    needed = 2 * size * count  # a snapshot that has played is also held as a network
    if memory and needed > memory:
        message = f"a pool of {count} snapshots needs up to {in_bytes(needed)}, "
        message += f"but `{device}` has {in_bytes(memory)}"
        fix = f"set `self_play.pool` to {max(1, memory // (2 * size))} or less"
        raise Fault(MACHINE_LACKS(message, "self_play.pool", help=fix))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor to a device. A copy to a GPU uses pinned memory, so the CPU does not wait."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def data_on(data: TensorDictBase, device: torch.device) -> TensorDictBase:
    """Returns a TensorDict on a device, without waiting for a GPU."""
    if data.device == device or device.type != "cuda":
        return data.to(device)
    moved = data.apply(lambda tensor: to_device(tensor, device), device=device)
    assert moved is not None
    return moved


def downloaded(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies tensors to the CPU with one wait for the GPU. Runs pending `unless_finite` checks."""
    unchecked = _unchecked.get() or []
    sources = [*tensors.values(), *[number for number, _ in unchecked]]
    if not (gpus := [tensor.device for tensor in sources if not tensor.is_cpu]):
        return dict(tensors)
    checks, unchecked[:] = unchecked[:], []
    copies = [tensor.to(CPU, non_blocking=True) for tensor in sources]
    torch.cuda.synchronize(gpus[0])
    for number, (_, refuse) in zip(copies[len(tensors) :], checks, strict=True):
        if not math.isfinite(number.item()):
            refuse()
    return dict(zip(tensors, copies, strict=False))


def unless_finite(number: Tensor, refuse: Callable[[], object]) -> None:
    """Calls `refuse` if the number is not finite. Within `deferring_checks`, it may do so later."""
    if not number.is_cpu and (unchecked := _unchecked.get()) is not None:
        unchecked.append((number.detach(), refuse))
    elif not math.isfinite(number.item()):
        refuse()


@contextmanager
def deferring_checks() -> Iterator[None]:
    """Defers `unless_finite` on GPU tensors until `downloaded` is called, or the block ends.

    They are also made after an exception, because a NaN may have caused it.
    """
    token = _unchecked.set([])
    try:
        yield
    finally:
        try:
            downloaded({})
        finally:
            _unchecked.reset(token)


def _is_available(name: Device) -> bool:
    kind, _, index = name.partition(":")
    return kind != "cuda" or int(index or 0) < _gpus()


def _gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
