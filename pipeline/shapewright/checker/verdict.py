"""What checking a config gives."""

from dataclasses import dataclass

from shapewright.diagnostics import Diagnostic
from shapewright.plan import Plan
from shapewright.tracking.settings import LoggerSection


@dataclass(frozen=True)
class Verdict:
    """The checker's result: its diagnostics and, if none is an error, the Plan."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    logger: LoggerSection | None = None
    """The `logger` section. It is kept out of the logged Plan, since it may hold secrets."""
    remark: str | None = None
    """A line for the user, such as "read all 500 steps of the dataset"."""
