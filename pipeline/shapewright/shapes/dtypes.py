"""Element types, under the names that numpy and torch share."""

from collections.abc import Collection
from typing import Final, Literal, NamedTuple, cast

DType = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class Limits(NamedTuple):
    """A dtype's size in bytes, and the range in which it represents every whole number exactly."""

    bytes: int
    lowest: int
    highest: int


DTYPES: Final[dict[DType, Limits]] = {
    "bool": Limits(1, 0, 1),
    "uint8": Limits(1, 0, 255),
    "int8": Limits(1, -(2**7), 2**7 - 1),
    "int16": Limits(2, -(2**15), 2**15 - 1),
    "int32": Limits(4, -(2**31), 2**31 - 1),
    "int64": Limits(8, -(2**63), 2**63 - 1),
    "float16": Limits(2, -(2**11), 2**11),
    "float32": Limits(4, -(2**24), 2**24),
    "float64": Limits(8, -(2**53), 2**53),
}


def is_float(dtype: DType) -> bool:
    return dtype.startswith("float")


def declarable(name: str) -> DType:
    """Maps a numpy dtype to one that torch supports: uint16, uint32 and uint64 become signed."""
    wider = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return cast(DType, wider.get(name, name))


def common_dtype(dtypes: Collection[DType]) -> DType:
    """Returns the dtype in which to concatenate these: their own if all agree, else a wide one."""
    if len(set(dtypes)) == 1:
        return next(iter(dtypes))
    if any(map(is_float, dtypes)):
        return "float64" if "float64" in dtypes else "float32"
    return "int64"


def holds(dtype: DType, lowest: float, highest: float) -> bool:
    """Returns whether the dtype represents every whole number of the range exactly."""
    return DTYPES[dtype].lowest <= lowest and highest <= DTYPES[dtype].highest
