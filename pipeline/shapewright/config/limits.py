"""Size limits far above real use, so that a runaway config is refused quickly."""

from shapewright.diagnostics import Code
from shapewright.shapes.arithmetic import LARGEST, LONGEST

FILE_BYTES = 256 * 1024
DEPTH = 32
VALUES = 10_000
SWEEP_POINTS = 10_000

TOO_LARGE = Code(
    "S103",
    "a config exceeds a limit",
    f"A file may have {FILE_BYTES // 1024} KiB, {DEPTH} levels of nesting, and {VALUES:,} values "
    "once its aliases are expanded. The same two limits hold for an override and for what "
    f"interpolations expand to. A sweep may have {SWEEP_POINTS:,} points. A size formula may have "
    f"{LONGEST} characters, and no size may exceed {LARGEST:,}.",
)
