"""Describes tensors without torch: named axes, dtypes, specs and their dotted keys."""

from shapewright.shapes import keys
from shapewright.shapes.dtypes import DTYPES, DType, is_float
from shapewright.shapes.spec import AGENT, BATCH, BATCH_AXES, ENV, TIME, Axis, Kind, Spec, Specs

__all__ = [
    "AGENT",
    "BATCH",
    "BATCH_AXES",
    "DTYPES",
    "ENV",
    "TIME",
    "Axis",
    "DType",
    "Kind",
    "Spec",
    "Specs",
    "is_float",
    "keys",
]
