"""The format in which processes send tensors and plain data. Reading it unpickles nothing.

A message is a JSON header, followed by the bytes of its tensors. In the header, a container is a
list that starts with the name of its type, so tuples stay tuples and integer keys stay integers.
"""

import json
from collections import Counter
from typing import Any

import torch
from torch import Tensor

_MAPPINGS: dict[str, Any] = {"counter": Counter, "dict": dict}
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "bytes": bytes}
_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


def encode(value: object) -> tuple[bytes, Tensor]:
    """Serialises tensors and plain data for another process: a JSON header, and tensor bytes."""
    chunks = [torch.empty(0, dtype=torch.uint8)]

    def describe(item: Any) -> Any:
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, Tensor):
            flat = torch.empty(item.shape, dtype=item.dtype).copy_(item.detach()).view(-1)
            chunks.append(flat.view(torch.uint8))
            return ["tensor", str(item.dtype), *item.shape]
        if isinstance(item, torch.dtype):
            return ["dtype", str(item)]
        for name, container in (_MAPPINGS | _COLLECTIONS).items():
            if isinstance(item, container):
                return [name, *map(describe, item.items() if name in _MAPPINGS else item)]
        raise TypeError(f"a `{type(item).__name__}` cannot be sent to another process")

    header = json.dumps(describe(value)).encode()
    return header, torch.cat(chunks)


def decode(header: bytes, payload: Tensor) -> Any:
    """Returns the value that `encode` was given, with its tensors on the CPU."""
    offset = 0

    def rebuild(item: Any) -> Any:
        nonlocal offset
        if not isinstance(item, list):
            return item
        name, *parts = item
        if name == "dtype":
            return _DTYPES[parts[0]]
        if name in _MAPPINGS:
            return _MAPPINGS[name](dict(map(rebuild, parts)))
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](map(rebuild, parts))
        tensor = torch.empty(parts[1:], dtype=_DTYPES[parts[0]])
        start, offset = offset, offset + tensor.nbytes
        tensor.view(-1).view(torch.uint8).copy_(payload[start:offset])
        return tensor

    return rebuild(json.loads(header))
