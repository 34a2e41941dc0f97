"""The shape-safe buffer: one ring of steps, which layouts and samplers only index."""

from shapewright.runtime.buffer.shape_safe import ShapeSafeBuffer

__all__ = ["ShapeSafeBuffer"]
