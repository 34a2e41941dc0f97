"""A pretend CUDA device. Tensors stay on the CPU, and their storages are tagged with a GPU.

It raises where CUDA would, and notes each transfer and each wait of the host, with its source line.
It says nothing of kernels, streams or speed.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"}
SIZED_BY_VALUES = {
    "nonzero",
    "argwhere",
    "masked_select",
    "unique",
    "bincount",
    "equal",
    "allclose",
}
INDEXING = {"__getitem__", "__setitem__"}
ANY_DEVICES = {"view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}
OURS = ("/shapewright/", "/shapewright_plugins/")


def place(tensor):
    try:
        return getattr(tensor.untyped_storage(), "pretended", CPU)
    except (NotImplementedError, RuntimeError, ValueError):  # it is lazy, or inside `vmap`
        return CPU


def tag(result, device):
    for each in tensors_in(result):
        each.untyped_storage().pretended = device
    return result


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return []


def pinned(tensor):
    tensor.untyped_storage().is_pretend_pinned = True
    return tensor


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "is_pretend_pinned")


class PretendCuda(TorchFunctionMode):
    def __init__(self, gpus, memory):
        super().__init__()
        self.gpus, self.memory, self.current = gpus, memory, 0
        self.events = Counter()
        """By `upload`, `download` or `wait`, and the innermost source line that is not torch's."""

    def count(self, kind):
        """Counts those that Shapewright's own code makes."""
        return sum(
            n for (k, at), n in self.events.items() if k == kind and any(o in at for o in OURS)
        )

    def note(self, *kinds):
        frame = sys._getframe()
        libraries = (__file__, "/torch/", "/tensordict/", "/torchrl/")
        while any(each in frame.f_code.co_filename for each in libraries):
            frame = frame.f_back
        self.events.update((k, f"{frame.f_code.co_filename}:{frame.f_lineno}") for k in kinds)

    def named(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return device
        if (device.index or 0) >= self.gpus:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", self.current if device.index is None else device.index)

    def crossed(self, source, to, non_blocking=False, host=None):
        """Only a copy from or to pinned memory can leave the host free."""
        if CPU in (source, to) and source != to:
            is_free = non_blocking and host is not None and is_pinned(host)
            self.note("upload" if source == CPU else "download", *["wait"] * (not is_free))

    def moved(self, tensor, to, dtype=None, non_blocking=False, copy=False):
        # For a non-blocking download, torch allocates pinned memory.
        self.crossed(
            place(tensor), to, non_blocking, tensor if to != CPU else pinned(torch.empty(0))
        )
        return tag(tensor.to(dtype or tensor.dtype, copy=copy or to != place(tensor)), to)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, *args)
        if special := getattr(self, f"call_{name}", None):
            return special(*args, **kwargs)
        given = tensors_in([args, [*kwargs.values()]])
        if kwargs.pop("pin_memory", False):
            return pinned(func(*args, **kwargs))
        if name.startswith("new_") or name.endswith("_like"):
            kwargs["device"] = kwargs.get("device") or (None if args[0].is_meta else place(args[0]))
        if kwargs.get("device") is not None and name != "_parse_to":
            return self.made(func, name, args, kwargs)
        gpus = {place(each) for each in given} - {CPU}
        if not gpus or name in ANY_DEVICES:
            return func(*args, **kwargs)
        # In a traced graph, the tensors that were made on a pretend GPU have lost their tags.
        if not isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.examine(name, args, given, gpus)
        return tag(func(*args, **kwargs), gpus.pop())

    def attribute(self, func, tensor):
        name, device = getattr(func.__self__, "__name__", ""), place(tensor)
        if device == CPU:
            return func(tensor)
        own = {"device": device, "is_cuda": True, "is_cpu": False}
        return own[name] if name in own else tag(func(tensor), device)  # as `grad` is

    def made(self, func, name, args, kwargs):
        device = self.named(kwargs["device"])
        if device.type == "meta":
            return func(*args, **kwargs)
        result = func(*args, **kwargs | {"device": CPU})
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            return self.moved(result, device)
        if device != CPU and sum(each.nbytes for each in tensors_in(result)) > self.memory:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return tag(result, device)

    def examine(self, name, args, given, gpus):
        strays = [each for each in given if place(each) == CPU and each.ndim]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda tensor to numpy")
        if name in INDEXING:
            indices = tensors_in(args[1])
            if place(args[0]) == CPU and any(place(i) != CPU and i.ndim for i in indices):
                raise RuntimeError("indices should be either on cpu or on the same device")
            is_fill = name == "__setitem__" and not isinstance(args[2], Tensor)
            if any(i.dtype == torch.bool and not is_fill for i in indices):
                self.note("wait")
            if any(not i.ndim and place(i) != CPU for i in indices):
                self.note("wait")
            for _ in strays:
                self.note("upload", "wait")
        elif (
            len(gpus) > 1
            or strays
            or (name.endswith("_") and name[-2] != "_" and place(given[0]) == CPU)
        ):
            raise RuntimeError(f"Expected all tensors to be on the same device, in `{name}`")
        elif name in READS or name in SIZED_BY_VALUES or (name == "normal" and len(given) == 2):
            self.note("wait")  # `normal` looks whether its deviations are negative

    def call_to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if tensor.is_meta or (device and device.type == "meta"):
            return tensor.to(*args, **kwargs)
        like = next(iter(tensors_in(args)), None if device else tensor)
        to = self.named(device) if like is None else place(like)
        return self.moved(tensor, to, dtype, non_blocking, copy)

    def call_cpu(self, tensor):
        return self.moved(tensor, CPU)

    def call_cuda(self, tensor):
        return self.moved(tensor, self.named("cuda"))

    def call_numpy(self, tensor, force=False):
        if place(tensor) != CPU and not force:
            raise TypeError("can't convert cuda tensor to numpy")
        return self.moved(tensor, CPU).numpy(force=force)

    def call_copy_(self, target, source, non_blocking=False):
        if isinstance(source, Tensor):
            host = source if place(source) == CPU else target
            self.crossed(place(source), place(target), non_blocking, host)
        return target.copy_(source)

    def call_pin_memory(self, tensor):
        return pinned(tensor.clone())

    def call_is_pinned(self, tensor):
        return is_pinned(tensor)


class PretendGraph(TorchDispatchMode):
    """Records a capture's kernels, and replays them on the very same tensors, as CUDA does."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op is not torch.ops.aten._local_scalar_dense.default, "a capture cannot wait"
        self.kernels.append((op, args, kwargs or {}, result := op(*args, **kwargs or {})))
        return result

    def replay(self):
        PretendGraph.replays += 1
        with torch._C.DisableTorchFunction():
            for op, args, kwargs, result in self.kernels:
                for old, new in zip(
                    tensors_in(result), tensors_in(op(*args, **kwargs)), strict=True
                ):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def saved_as(storage):
    return str(device) if (device := getattr(storage, "pretended", CPU)) != CPU else None


torch.serialization.register_package(0, saved_as, lambda storage, location: None)


@contextmanager
def pretend_cuda(gpus=1, memory=2**30):
    """A block in which torch finds GPUs. No tensor on one may be larger than `memory`."""
    mode = PretendCuda(gpus, memory)

    @contextmanager
    def on(device):
        with patch.object(mode, "current", mode.named(device).index):
            yield

    def grouped(*args, **kwargs):
        found = by_real_device(*args, **kwargs)
        return {(place(each[0][0][0]), dtype): each for (_, dtype), each in found.items()}

    optimizer = sys.modules["torch.optim.optimizer"]
    by_real_device = optimizer._group_tensors_by_device_and_dtype
    functions = {
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: gpus,
        "current_device": lambda: mode.current,
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": lambda mode: None,
        "device": on,
        "CUDAGraph": PretendGraph,
        "graph": lambda graph, **options: graph,
        "mem_get_info": lambda device=None: (memory, memory),
        "synchronize": lambda device=None: mode.note("wait"),
    }
    with ExitStack() as cleanup:
        cleanup.enter_context(patch.multiple(torch.cuda, **functions))
        cleanup.enter_context(patch.object(optimizer, by_real_device.__name__, grouped))
        yield cleanup.enter_context(mode)
