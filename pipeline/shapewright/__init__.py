"""Multi-agent RL from YAML, with every tensor shape checked before anything is built.

Each name is imported when it is first used, so that `import shapewright` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapewright import machine  # noqa: F401 - records the time of the import

if TYPE_CHECKING:
    from shapewright.api import (
        check,
        evaluate,
        export,
        load,
        match,
        probe,
        report,
        resume,
        rollout,
        run,
        study,
    )
    from shapewright.diagnostics import Fault
    from shapewright.runtime import ShapeSafeBuffer

__all__ = [
    "Fault",
    "ShapeSafeBuffer",
    "check",
    "evaluate",
    "export",
    "load",
    "match",
    "probe",
    "report",
    "resume",
    "rollout",
    "run",
    "study",
]

_MODULES = dict.fromkeys(__all__, "api") | {"Fault": "diagnostics", "ShapeSafeBuffer": "runtime"}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shapewright' has no attribute {name!r}")
    return getattr(import_module(f"shapewright.{_MODULES[name]}"), name)
