"""Inspects a live env, to write the YAML that declares it or to check such a declaration."""

from shapewright.probing.comparing import differences
from shapewright.probing.declaring import declaration

__all__ = ["declaration", "differences"]
