"""RLlib's packed columns: base64 of an LZ4 frame of a pickled numpy array.

Even numpy's own constructors can be made to read raw pointers. So the allow-list gives inert
stand-ins that only keep their arguments, and the array is made here, from bytes.
"""

import base64
import io
import pickle
import pickletools
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.diagnostics.wording import in_bytes

_MAGIC = "BCJN"
_MOST_OPCODES = 2000
_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *(
        (f"numpy.{core}.{module}", name)
        for core in ("core", "_core")
        for module, name in [
            ("numeric", "_frombuffer"),
            ("multiarray", "_reconstruct"),
            ("multiarray", "scalar"),
        ]
    ),
}


class PackingError(Exception):
    """Raised for a packed value. Its message ends a sentence about the column."""


class _Call:
    state: Any = None

    def __init__(self, name: str, *arguments: Any) -> None:
        self.name, self.arguments = name, arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Inert(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise PackingError(f"names `{module}.{name}`, which is no array constructor of numpy")
        return partial(_Call, name)


def is_packed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_MAGIC)


def pack(array: Any) -> str:
    pickled = pickle.dumps(np.ascontiguousarray(array), protocol=5)
    return base64.b64encode(_lz4().compress(pickled)).decode("ascii")


def unpack(text: str, limit: int) -> Any:
    """An array, a number, or a mapping of them."""
    decompressor = _lz4().LZ4FrameDecompressor()
    try:
        packed = base64.b64decode(text, validate=True)
        # LZ4 cannot shrink anything more than 255 times, and this much room is allocated.
        data = decompressor.decompress(packed, max_length=min(limit, 256 * len(packed)) + 1)
        if len(data) > limit:
            raise PackingError(f"unpacks to more than {in_bytes(limit)}, `dataset.unpack_limit`")
        if not decompressor.eof:
            raise PackingError("is cut off")
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            is_far = opcode.name.endswith("PUT") and int(argument or 0) > _MOST_OPCODES
            if count > _MOST_OPCODES or is_far or opcode.name.startswith("EXT"):
                raise PackingError("is not a packed array")
        return _made(_Inert(io.BytesIO(data)).load(), iter(range(_MOST_OPCODES)))
    except PackingError:
        raise
    except Exception as error:  # a damaged pickle can raise any
        raise PackingError(f"is damaged ({type(error).__name__})") from None


def _made(value: Any, budget: Iterator[int]) -> Any:
    next(budget)
    match value:
        case bool() | int() | float():
            return value
        case dict():
            return {name: _made(item, budget) for name, item in value.items()}
        case _Call(name="scalar", arguments=(dtype, data)):
            return _array(data, dtype, (), "C")[()]
        case _Call(name="_frombuffer", arguments=(data, dtype, shape, "C" | "F" as order, *_)):
            return _array(data, dtype, shape, order)
        case _Call(name="_reconstruct", state=(_, shape, dtype, is_fortran, data)):
            return _array(data, dtype, shape, "F" if is_fortran else "C")
    raise PackingError("is not a packed array")


def _array(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    match dtype:
        case _Call(name="dtype", arguments=(str(code), *_), state=(_, str(ends), *_)) if (
            code[0] in "biuf" and code[1:] in ("1", "2", "4", "8") and ends in ("<", ">", "|", "=")
        ):
            array = np.frombuffer(data, ends + code)
            if len(array) != prod(shape) or (not len(array) and shape[0]):
                raise PackingError("has more or fewer values than its shape")
            return array.astype(code, copy=False).reshape(shape, order=order)
    raise PackingError("is not an array of plain numbers")


def _lz4() -> Any:
    try:
        import lz4.frame
    except ModuleNotFoundError:
        message = "packed columns need the package `lz4`, which is not installed"
        raise Fault(MACHINE_LACKS(message, "dataset.path", help="run `pip install lz4`")) from None
    return lz4.frame
