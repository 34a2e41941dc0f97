"""Packs and unpacks columns as RLlib does: base64 of an LZ4 frame of a pickled numpy array.

A crafted pickle can make even numpy's own constructors read raw pointers. So unpickling only
records the calls that the pickle asks for, and this module builds the array from the bytes.
"""

import base64
import io
import pickle
import pickletools
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shapewright.dataset import DataFile, Place, missing_package

_MAGIC = "BCJN"  # the start of an LZ4 frame, in base64
_MAX_OPCODES = 2000
_CONSTRUCTORS = {
    "numpy": ("ndarray", "dtype"),
    "numpy.core.numeric": ("_frombuffer",),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
}


class _PackingError(Exception):
    """Raised for a compressed column that cannot be read. Its message is like "is cut off"."""


class _RecordedCall:
    state: Any = None

    def __init__(self, name: str, *args: Any) -> None:
        self.name, self.args = name, args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RecordingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _CONSTRUCTORS.get(module.replace("._core.", ".core."), ()):
            raise _PackingError(f"names `{module}.{name}`, which is no array constructor of numpy")
        return partial(_RecordedCall, name)


def is_packed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_MAGIC)


def pack(array: Any) -> str:
    pickled = pickle.dumps(np.ascontiguousarray(array), protocol=5)
    return base64.b64encode(_lz4().compress(pickled)).decode("ascii")


def unpack(file: DataFile, column: str, value: Any, place: Place) -> Any:
    """Decodes RLlib's compressed strings to arrays, also inside a dict. Returns others as given."""
    if isinstance(value, Mapping):
        return {key: unpack(file, f"{column}.{key}", item, place) for key, item in value.items()}
    if not is_packed(value) or column == file.name_of("eps_id"):
        return value
    decompressor, limit = _lz4().LZ4FrameDecompressor(), file.unpack_limit
    try:
        packed = base64.b64decode(value, validate=True)
        # `max_length` bytes are allocated at once, and LZ4 compresses by at most 255 to 1.
        data = decompressor.decompress(packed, max_length=min(limit, 256 * len(packed)) + 1)
        if len(data) > limit:
            raise _PackingError(f"unpacks to more than {limit:,} bytes, `dataset.unpack_limit`")
        if not decompressor.eof:
            raise _PackingError("is cut off")
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            has_huge_memo = opcode.name.endswith("PUT") and int(argument or 0) > _MAX_OPCODES
            if count > _MAX_OPCODES or has_huge_memo or opcode.name.startswith("EXT"):
                raise _PackingError("is not a packed array")
        return _build(_RecordingUnpickler(io.BytesIO(data)).load(), iter(range(_MAX_OPCODES)))
    except Exception as error:  # a damaged pickle can raise any exception
        problem = error if type(error) is _PackingError else f"is damaged ({type(error).__name__})"
        raise file.fault(f"the packed column `{column}` {problem}", place) from None


def _build(value: Any, budget: Iterator[int]) -> Any:
    """Builds the array that an unpickled `_RecordedCall` describes, in at most `budget` calls."""
    next(budget)
    match value:
        case bool() | int() | float():
            return value
        case dict():
            return {name: _build(item, budget) for name, item in value.items()}
        case _RecordedCall(name="scalar", args=(dtype, data)):
            return _array(data, dtype, (), "C")[()]
        case _RecordedCall(name="_frombuffer", args=(data, dtype, shape, "C" | "F" as order, *_)):
            return _array(data, dtype, shape, order)
        case _RecordedCall(name="_reconstruct", state=(_, shape, dtype, is_fortran, data)):
            return _array(data, dtype, shape, "F" if is_fortran else "C")
    raise _PackingError("is not a packed array")


def _array(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    match dtype:
        case _RecordedCall(name="dtype", args=(str(code), *_), state=(_, str(endian), *_)) if (
            code[0] in "biuf" and code[1:] in set("1248") and endian in set("<>|=")
        ):
            array = np.frombuffer(data, endian + code)
            if len(array) != prod(shape) or (not len(array) and shape[0]):
                raise _PackingError("has more or fewer values than its shape")
            return array.astype(code, copy=False).reshape(shape, order=order)
    raise _PackingError("is not an array of plain numbers")


def _lz4() -> Any:
    try:
        import lz4.frame
    except ModuleNotFoundError:
        raise missing_package("lz4", requirement="lz4") from None
    return lz4.frame
