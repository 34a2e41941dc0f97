"""The shape algebra: named axes, specs, keys and size arithmetic."""

from shapewright.shapes import keys
from shapewright.shapes.axis import AGENT, BATCH, BATCH_AXES, ENV, SCALAR, TIME, Axis, describe
from shapewright.shapes.dtypes import DTYPES, DType, is_float
from shapewright.shapes.spec import Kind, Spec, Specs

__all__ = [
    "AGENT",
    "BATCH",
    "BATCH_AXES",
    "DTYPES",
    "ENV",
    "SCALAR",
    "TIME",
    "Axis",
    "DType",
    "Kind",
    "Spec",
    "Specs",
    "describe",
    "is_float",
    "keys",
]
