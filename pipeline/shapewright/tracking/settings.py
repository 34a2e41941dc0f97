"""The `logger` section, and the `WANDB_*` environment variables that fill in its options."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from shapewright.component import Options
from shapewright.diagnostics import listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED

Mode = Literal["offline", "online", "disabled"]
UNSET_MODE = "${logger.default_mode}"
"""The value of `logger.mode` that counts as unset, so that `WANDB_MODE` can override it."""
_LONGEST_NAME = 128
_RESERVED = {"project": "/\\#?%:", "id": ":;,#?/'"}
RUN_ID, SWEEP_ID = "WANDB_RUN_ID", "WANDB_SWEEP_ID"
OPTIONS = {
    "WANDB_MODE": "mode",
    "WANDB_PROJECT": "project",
    "WANDB_ENTITY": "entity",
    "WANDB_NAME": "name",
    "WANDB_RUN_GROUP": "group",
    "WANDB_TAGS": "tags",
}
"""The `logger` option that each environment variable sets. `wandb` reads the others itself."""
_MODES = {"dryrun": "offline", "run": "online", "shared": "online"}
"""Maps other values that `WANDB_MODE` may have to our `logger.mode`."""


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


def is_under_agent() -> bool:
    """Returns whether `wandb agent` started this process as a job of a W&B sweep."""
    return bool(os.environ.get(SWEEP_ID))


def new_run_id(*, is_one_of_many: bool) -> str:
    """Returns `WANDB_RUN_ID`, or a random id if that is unusable or the run is one of a sweep."""
    run_id = os.environ.get(RUN_ID)
    is_usable = not (is_one_of_many or wandb_objection("id", run_id))
    return run_id if run_id and is_usable else secrets.token_hex(6)


def variables_to_save() -> dict[str, str]:
    """Returns the `WANDB_*` variables, like the project, by which a resumed run finds its log."""
    return {name: text for name, text in _read_variables().items() if OPTIONS.get(name) != "mode"}


def with_variables(section: LoggerSection, earlier: Mapping[str, str], warn: Warn) -> LoggerSection:
    """Returns `section` with its unset options filled in from the `WANDB_*` variables.

    Current variables override the `earlier` ones, saved when the run began. In a W&B sweep, the
    variables also override `project` and `entity`, because all runs must be in the sweep's project.
    """
    variables = {**earlier, **_read_variables()}
    values = section.model_dump(exclude_unset=True, exclude_none=True)
    sweep_options = ("project", "entity") if SWEEP_ID in variables else ()
    for name, option in OPTIONS.items():
        if name in variables and (option not in values or option in sweep_options):
            text = variables[name]
            value: Any = _MODES.get(text, text) if option == "mode" else text
            if option == "tags":
                value = [tag.strip() for tag in text.split(",") if tag.strip()]
            if objection := _objection(option, value):
                warn(LOGGING_FAILED(f"`{name}={text}` is ignored", notes=[objection]))
            else:
                values[option] = value
    if objection := wandb_objection("id", os.environ.get(RUN_ID)):
        warn(LOGGING_FAILED(f"`{RUN_ID}={os.environ[RUN_ID]}` is ignored", notes=[objection]))
    values.setdefault("mode", "online" if is_under_agent() else section.default_mode)
    return LoggerSection.model_validate(values)


def client_variables(folder: Path, mode: str) -> dict[str, str | None]:
    """Returns the environment variables to set while the `wandb` library runs. None means unset."""
    empty = [name for name, text in os.environ.items() if name.startswith("WANDB_") and not text]
    return {
        **dict.fromkeys([*OPTIONS, RUN_ID, SWEEP_ID, *empty]),  # the client might reject them
        "WANDB_DATA_DIR": os.environ.get("WANDB_DATA_DIR") or str(folder / "wandb/data"),
        "WANDB_CACHE_DIR": os.environ.get("WANDB_CACHE_DIR") or str(folder / "wandb/cache"),
        "WANDB_MODE": mode,
        "WANDB_ERROR_REPORTING": "false",  # an argument would come too late to stop telemetry
        "WANDB_SILENT": "true",
    }


def _objection(option: str, value: Any) -> str | None:
    try:
        LoggerSection.model_validate({option: value})
    except ValidationError as error:
        return error.errors()[0]["msg"]
    return wandb_objection(option, value)


def _read_variables() -> dict[str, str]:
    return {name: text for name in (*OPTIONS, SWEEP_ID) if (text := os.environ.get(name))}
