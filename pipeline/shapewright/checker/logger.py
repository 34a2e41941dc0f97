"""Reads the `logger` section, and reports early the names that W&B would reject."""

from shapewright.checker.findings import Findings
from shapewright.checker.reading import WRONG_VALUE, read_options
from shapewright.config.merging import select
from shapewright.tracking.settings import UNSET_MODE, LoggerSection, wandb_objection


def check_logger(findings: Findings) -> LoggerSection | None:
    logger, config = read_options(findings, LoggerSection, "logger"), findings.config
    if logger is None:
        return None
    for option in ("project", "group"):
        objection = wandb_objection(option, getattr(logger, option))
        if objection and logger.mode != "disabled":
            key = f"logger.{option}"
            is_path = option == "project" and "/" in logger.project
            fix = "a team's name goes in `logger.entity`" if is_path else None
            error = WRONG_VALUE(f"W&B refuses `{key}`: {objection}", key, help=fix)
            findings.add(error.as_warning() if config.run_folder else error)  # old runs must load
    is_unset = select(config.written.tree, "logger.mode") == UNSET_MODE
    return logger.without_mode() if is_unset else logger
