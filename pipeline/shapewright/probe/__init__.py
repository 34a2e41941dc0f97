"""Looks at a live env: to write the YAML that declares it, or to compare it with a declaration."""

from shapewright.callable_package import make_callable
from shapewright.probe.comparing import differences
from shapewright.probe.declaring import declaration

__all__ = ["declaration", "differences"]

make_callable(__name__)
