"""The replay buffer: a circular store of steps, read as rows of whole teams or single agents."""

from shapewright.learning.buffer.shape_safe import ShapeSafeBuffer

__all__ = ["ShapeSafeBuffer"]
