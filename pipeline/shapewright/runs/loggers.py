"""Builds the loggers that send a run's metrics to W&B and TensorBoard."""

from pathlib import Path

from shapewright.checker import Verdict
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.importing import require_packages
from shapewright.tracking.file_sinks import TensorBoardSink
from shapewright.tracking.run_files import TUNING
from shapewright.tracking.settings import SWEEP_ID, is_under_agent, with_variables
from shapewright.tracking.wandb_sink import WandbSink


def wandb_for(
    folder: RunFolder, outcome: Outcome, verdict: Verdict, warn: Warn
) -> WandbSink | None:
    """Returns the run's W&B logger, or None if W&B is off. A sweep's jobs share a W&B group."""
    if verdict.logger is None:
        return None
    settings = with_variables(verdict.logger, outcome.wandb_variables, warn)
    if is_under_agent() and settings.mode != "online":
        message = f"W&B's mode is `{settings.mode}`, so its sweep will not see this run"
        warn(LOGGING_FAILED(message, help="leave `logger.mode` and `WANDB_MODE` unset"))
    if settings.mode == "disabled":
        return None
    if outcome.sweep and not settings.group:
        group = "/".join(Path(outcome.sweep).parts[-2:])[-128:]
        settings = settings.model_copy(update={"group": group})
    if outcome.sweep and folder.path.is_relative_to(Path(outcome.sweep, TUNING)):
        settings = settings.model_copy(update={"group": f"{settings.group}/{TUNING}"[-128:]})
    sweep_id, has_logged = outcome.wandb_variables.get(SWEEP_ID), outcome.frames > 0
    return WandbSink(folder.path, settings, warn, outcome.wandb_id, sweep_id, has_logged)


def tensorboard_for(folder: RunFolder, verdict: Verdict) -> TensorBoardSink | None:
    if not (verdict.logger and verdict.logger.tensorboard):
        return None
    require_packages(["tensorboard"], "logger.tensorboard")
    return TensorBoardSink(folder.path / "tensorboard")
