"""The user's own code, as a config names it and as a Plan holds it."""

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
    """A section that names a class of the user's. The checker leaves variables in `args` unread."""

    target: DottedName
    """`module.Class`. The module is installed, or lies beside the experiment file."""
    args: dict[str, Any] | None = None
    """Passed to it by name."""


class Call(Frozen):
    """A planned call of the user's code."""

    target: str
    args: dict[str, Any]
    key: str
    """Where the config names the target. Its `args` lie beside that."""
