"""Looks at a live env: to write the YAML that declares it, or to compare it with a declaration."""

from shapewright.probing.comparing import differences
from shapewright.probing.declaring import declaration

__all__ = ["declaration", "differences"]
