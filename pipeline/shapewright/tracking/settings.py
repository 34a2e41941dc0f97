"""The `logger` section."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Options


class LoggerSection(Options):
    """The `logger` section: where a run goes in W&B. `WANDB_*` variables fill in the rest."""

    mode: Literal["offline", "online", "disabled"] = "offline"
    """How W&B runs. `offline` needs no account and uses no network."""
    project: str = "shapewright"
    """The W&B project."""
    entity: str | None = None
    """The W&B user or team."""
    name: str | None = None
    """The run's name in W&B."""
    group: str | None = None
    """The group of runs that it belongs to."""
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = ()
    """Tags for the run."""
