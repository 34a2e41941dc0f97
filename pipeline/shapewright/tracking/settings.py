"""The `logger` section."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Options

Mode = Literal["offline", "online", "disabled"]
UNSET_MODE = "${logger.default_mode}"
"""How the shipped preset writes `mode`, so that a config has one, and a variable may set it."""


class LoggerSection(Options):
    """The `logger` section: where a run goes in W&B. `WANDB_*` variables fill in the rest."""

    mode: Mode = "offline"
    """How W&B runs. `offline` needs no account and uses no network."""
    default_mode: Mode = "offline"
    """The mode where neither `mode` nor `WANDB_MODE` is set."""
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
    tensorboard: bool = False
    """Whether the metrics also go to TensorBoard's files, in the run's `tensorboard/`."""

    def without_mode(self) -> "LoggerSection":
        return LoggerSection(**self.model_dump(exclude_unset=True, exclude={"mode"}))
