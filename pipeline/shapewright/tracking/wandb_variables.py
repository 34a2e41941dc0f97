"""W&B's environment variables, which fill in what the `logger` section leaves out."""

import os
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.tracking.settings import LoggerSection, wandb_objection

RUN_ID, SWEEP_ID = "WANDB_RUN_ID", "WANDB_SWEEP_ID"
OPTIONS = {
    "WANDB_MODE": "mode",
    "WANDB_PROJECT": "project",
    "WANDB_ENTITY": "entity",
    "WANDB_NAME": "name",
    "WANDB_RUN_GROUP": "group",
    "WANDB_TAGS": "tags",
}
"""The option for which each variable stands. The client reads all other variables itself."""
_MODES = {"dryrun": "offline", "run": "online", "shared": "online"}
"""W&B's other names for the modes."""


def is_under_agent() -> bool:
    """Returns whether this process is a point of a W&B sweep."""
    return bool(os.environ.get(SWEEP_ID))


def new_run_id(*, is_one_of_many: bool) -> str:
    """Returns `WANDB_RUN_ID`, or a random id if that is unset or invalid, or would be shared."""
    given = os.environ.get(RUN_ID)
    is_usable = not (is_one_of_many or wandb_objection("id", given))
    return given if given and is_usable else secrets.token_hex(6)


def lasting_variables() -> dict[str, str]:
    """Returns those that are set and say where a run belongs, so that a resumed run needs them."""
    found = _set_variables()
    return {name: text for name, text in found.items() if OPTIONS.get(name) != "mode"}


def with_variables(
    section: LoggerSection, earlier: Mapping[str, str], warn: Callable[[Diagnostic], None]
) -> LoggerSection:
    """Returns the section, with the variables for the options that it does not set.

    Today's variables hold over the `earlier` ones, with which the run began. A W&B sweep's runs
    can lie only in the sweep's project, so there the variables hold over the section too.
    """
    variables = {**earlier, **_set_variables()}
    values = section.model_dump(exclude_unset=True, exclude_none=True)
    of_the_sweep = ("project", "entity") if SWEEP_ID in variables else ()
    for name, option in OPTIONS.items():
        if name in variables and (option not in values or option in of_the_sweep):
            value = _value(option, variables[name])
            if objection := _objection(option, value):
                warn(LOGGING_FAILED(f"`{name}={variables[name]}` is ignored", notes=[objection]))
            else:
                values[option] = value
    if objection := wandb_objection("id", os.environ.get(RUN_ID)):
        warn(LOGGING_FAILED(f"`{RUN_ID}={os.environ[RUN_ID]}` is ignored", notes=[objection]))
    values.setdefault("mode", "online" if is_under_agent() else section.default_mode)
    return LoggerSection.model_validate(values)


def _objection(option: str, value: Any) -> str | None:
    try:
        LoggerSection.model_validate({option: value})
    except ValidationError as error:
        return error.errors()[0]["msg"]
    return wandb_objection(option, value)


def _set_variables() -> dict[str, str]:
    """An empty variable counts as one that is not set."""
    return {name: text for name in (*OPTIONS, SWEEP_ID) if (text := os.environ.get(name))}


def _value(option: str, text: str) -> Any:
    if option == "tags":
        return [tag.strip() for tag in text.split(",") if tag.strip()]
    return _MODES.get(text, text) if option == "mode" else text
