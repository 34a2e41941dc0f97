"""All communication between a run's processes. Rank 0 is called the leader."""

import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from shapewright import machine
from shapewright.backend.graphs.calls import in_python
from shapewright.backend.messages import decode, encode
from shapewright.backend.rendezvous import Rendezvous
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED

T = TypeVar("T")
_NCCL_RAISES = {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
"""Environment variables that make an NCCL error raise an exception, and not abort the process."""
_NCCL_POLL_SECONDS = 1e-4
_stack: list[Rendezvous | None] = [None]
"""Nested process contexts, innermost last: a connection to other processes, or None if alone."""


@contextmanager
def connected(rendezvous: Rendezvous) -> Iterator[None]:
    """Starts `torch.distributed`, so that in the block this module's calls span all processes."""
    rank, size, _ = rendezvous.member
    store, timeout = rendezvous.store, timedelta(seconds=rendezvous.timeout)
    if dist.is_initialized():
        message = "this process has a group of `torch.distributed` already"
        raise Fault(PROCESS_FAILED(message, help="leave `init_process_group` to the run"))
    with rendezvous.waiting():
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    _stack.append(rendezvous)
    try:
        yield
    except BaseException as error:
        rendezvous.report(error)  # before the others find the connections closed
        if rendezvous.nccl:
            rendezvous.nccl.abort()  # destroying it would wait for a call that may never finish
        raise
    finally:
        _stack.pop()
        dist.destroy_process_group()


@contextmanager
def alone() -> Iterator[None]:
    """Within this context, the functions of this module act as if there were one process."""
    _stack.append(None)
    try:
        yield
    finally:
        _stack.pop()


def current_rendezvous() -> Rendezvous | None:
    return _stack[-1]


def rank() -> int:
    """Returns this process's number, from 0."""
    return rendezvous.member.rank if (rendezvous := _stack[-1]) else 0


def local_rank() -> int:
    """Returns this process's number among the processes on this machine."""
    return rendezvous.member.local_rank if (rendezvous := _stack[-1]) else 0


def world_size() -> int:
    return rendezvous.member.size if (rendezvous := _stack[-1]) else 1


def use_device(device: torch.device) -> None:
    """Switches to NCCL for GPU tensors, if every process has a GPU of its own."""
    if not (rendezvous := _stack[-1]):
        return
    is_usable = device.type == "cuda" and dist.is_nccl_available()
    gpu = str(torch.cuda.get_device_properties(device).uuid) if is_usable else None
    gpus = gathered(gpu and (socket.gethostname(), gpu))
    if from_leader(all(gpus) and len(set(gpus)) == len(gpus)):
        timeout = timedelta(seconds=rendezvous.timeout)
        with machine.environment(**_NCCL_RAISES), rendezvous.waiting():
            rendezvous.nccl = dist.new_group(backend="nccl", timeout=timeout)


def sum_over_processes(tensor: Tensor) -> Tensor:
    """Returns the sum of every process's tensor. No gradient passes between them."""
    if _stack[-1]:
        _in_place(dist.all_reduce, tensor := tensor.detach().contiguous().clone())
    return tensor


class _JointSum(torch.autograd.Function):
    """A sum over all processes, whose backward pass sums the gradients over all processes too."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return sum_over_processes(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return sum_over_processes(gradients[0])


def differentiable_sum(tensor: Tensor) -> Tensor:
    """Returns the sum of every process's tensor, with gradients flowing back to every process."""
    total: Tensor = _JointSum.apply(tensor)  # type: ignore[no-untyped-call]
    return total


def mean_over_processes(tensor: Tensor) -> Tensor:
    """Returns the mean of every process's tensor. No gradient passes between them."""
    return sum_over_processes(tensor) / world_size() if _stack[-1] else tensor


def max_over_processes(count: int) -> int:
    if _stack[-1]:
        _in_place(partial(dist.all_reduce, op=dist.ReduceOp.MAX), most := torch.tensor(count))
        return int(most)
    return count


def average_gradients(parameters: Iterable[Tensor], *others: Tensor) -> Tensor | None:
    """Replaces the gradients, and the tensors `others`, by their means over all processes.

    A trainable parameter that has no gradient here gets zeros first. If there is one, this returns
    a number for each trainable parameter, which is 0 if no process has a gradient for it.
    """
    if not _stack[-1]:
        return None
    trained = [weight for weight in parameters if weight.requires_grad]
    lacking = [weight for weight in trained if weight.grad is None]
    is_used = torch.cat([weight.new_full((1,), weight.grad is not None) for weight in trained])
    for parameter in lacking:
        parameter.grad = torch.zeros_like(parameter)
    gradients = [weight.grad for weight in trained if weight.grad is not None]
    tensors = [*gradients, is_used, *others]
    _in_few_messages(lambda flat: _in_place(dist.all_reduce, flat.div_(world_size())), tensors)
    return is_used if lacking else None


def copy_from_leader(tensors: Iterable[Tensor]) -> None:
    """Overwrites this process's tensors, in place, with those of rank 0."""
    if _stack[-1]:
        broadcast = partial(dist.broadcast, src=0)  # of bytes, as Gloo and NCCL lack some dtypes
        _in_few_messages(lambda flat: _in_place(broadcast, flat.view(torch.uint8)), tensors)


def require_alike(**values: object) -> None:
    """Raises a Fault on rank 0 unless all processes pass the same values, such as `seed=1`."""
    for other, others_values in enumerate(gathered(values)):
        for name in (name for name in values if others_values[name] != values[name]):
            message = f"process {other} has another {name} than process 0"
            raise Fault(PROCESS_FAILED(message, name, help="give every machine the same"))


def gathered(value: T) -> list[T]:
    """Returns the `value` of every process, by rank, on rank 0. Other ranks get only `[value]`."""
    if rank():
        send(value, 0)
    return [value, *map(receive, range(1, 0 if rank() else world_size()))]


def from_leader(value: T) -> T:
    """Returns rank 0's `value` in every process. It may hold tensors and plain data."""
    if rank():
        received: T = receive(0)
        return received
    for other in range(1, world_size()):
        send(value, other)
    return value


def send(value: object, to: int) -> None:
    """Sends tensors and plain data to rank `to`, which must call `receive`. Nothing is pickled."""
    header, payload = encode(value)
    sizes = torch.tensor([len(header), len(payload)])
    for part in (sizes, torch.frombuffer(bytearray(header), dtype=torch.uint8), payload):
        if len(part):
            _in_place(partial(dist.send, dst=to), part)


def receive(source: int) -> Any:
    """Waits for rank `source` to call `send`, and returns that value, with tensors on the CPU."""
    _in_place(partial(dist.recv, src=source), sizes := torch.tensor([0, 0]))
    header, payload = (torch.empty(size, dtype=torch.uint8) for size in sizes.tolist())
    for part in filter(len, (header, payload)):
        _in_place(partial(dist.recv, src=source), part)
    return decode(header.numpy().tobytes(), payload)


def _in_place(call: Callable[..., Any], tensor: Tensor) -> None:
    in_python(partial(_communicate, call), tensor)


def _communicate(call: Callable[..., Any], tensor: Tensor) -> None:
    rendezvous = _stack[-1]
    assert rendezvous is not None
    with rendezvous.waiting():
        if rendezvous.nccl and tensor.is_cuda:
            _await_nccl(call(tensor, group=rendezvous.nccl, async_op=True), rendezvous)
        else:
            call(tensor)


def _await_nccl(work: dist.Work, rendezvous: Rendezvous) -> None:
    """Waits for an NCCL call, and raises if a peer is lost. Otherwise the GPU would hang."""
    deadline = time.monotonic() + rendezvous.timeout
    while not work.is_completed():
        rendezvous.raise_if_failed()
        if time.monotonic() > deadline:
            raise RuntimeError(f"an NCCL call has not finished in {rendezvous.timeout:g} s")
        time.sleep(_NCCL_POLL_SECONDS)
    work.wait()


@torch.no_grad()
def _in_few_messages(collective: Callable[[Tensor], None], tensors: Iterable[Tensor]) -> None:
    """Applies an in-place collective to tensors, in one message for each device and dtype."""
    buckets: dict[object, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        buckets[tensor.device, tensor.dtype].append(tensor)
    for bucket in buckets.values():
        collective(flat := torch.cat([tensor.flatten() for tensor in bucket]))
        for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
            tensor.copy_(part.view_as(tensor))
