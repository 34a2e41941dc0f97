"""The `logger` section."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Options
from shapewright.diagnostics import listing

Mode = Literal["offline", "online", "disabled"]
UNSET_MODE = "${logger.default_mode}"
"""The shipped preset's value of `mode`. It counts as unset, so `WANDB_MODE` can override it."""
_LONGEST_NAME = 128
_RESERVED = {"project": "/\\#?%:", "id": ":;,#?/'"}


def wandb_objection(option: str, text: str | None) -> str | None:
    """Returns why W&B would reject `text` as a `project`, `group` or `id`, or else None."""
    if not text:
        return None
    if reserved := [character for character in _RESERVED.get(option, "") if character in text]:
        return f"it may not contain {listing(reserved, 'or')}"
    if option == "id" and text != text.strip():
        return "it may not start or end with a space"
    if option in ("project", "group") and len(text) > _LONGEST_NAME:
        return f"it may have at most {_LONGEST_NAME} characters"
    return None


class LoggerSection(Options):
    """The `logger` section: where a run goes in W&B. `WANDB_*` variables fill in the rest."""

    mode: Mode = "offline"
    """How W&B runs. `offline` needs no account and uses no network."""
    default_mode: Mode = "offline"
    """The mode to use if neither `mode` nor `WANDB_MODE` is set."""
    project: str = "shapewright"
    """The W&B project: at most 128 characters, and no slash, backslash, `#`, `?`, `%` or `:`."""
    entity: str | None = None
    """The W&B user or team."""
    name: str | None = None
    """The run's name in W&B."""
    group: str | None = None
    """The W&B group that the run belongs to."""
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = ()
    """Tags for the run."""
    tensorboard: bool = False
    """Whether to also write TensorBoard event files, in the run's `tensorboard/` folder."""

    def without_mode(self) -> "LoggerSection":
        return LoggerSection(**self.model_dump(exclude_unset=True, exclude={"mode"}))
