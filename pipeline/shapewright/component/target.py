"""References to the user's own code, in a config and in a Plan."""

from typing import Annotated, Any

from pydantic import AfterValidator

from shapewright.component.base import Options
from shapewright.component.frozen import Frozen


def is_dotted_name(text: str) -> bool:
    parts = text.split(".")
    return len(parts) > 1 and all(part.isidentifier() for part in parts) and parts[-1] != "py"


def _dotted_name(text: str) -> str:
    if not is_dotted_name(text):
        raise ValueError("should be `module.Class`")
    return text


DottedName = Annotated[str, AfterValidator(_dotted_name)]


class Target(Options):
    """A config section that names a user's class or function, and its keyword arguments."""

    target: DottedName
    """`module.Class`. The module is installed, or lies beside the experiment file."""
    args: dict[str, Any] | None = None
    """The keyword arguments for the class."""


class Call(Frozen):
    """A user's class or function in a Plan: its dotted name, and its keyword arguments."""

    target: str
    args: dict[str, Any]
    key: str
    """The config key that names it, such as `algorithm.learner`, for diagnostics."""
