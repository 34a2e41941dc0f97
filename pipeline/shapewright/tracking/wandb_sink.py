"""Logs a run to W&B."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass, fields
from math import inf
from pathlib import Path
from types import ModuleType
from typing import Any

from shapewright.component.frozen import thaw
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.machine import environment, importing
from shapewright.plan import Plan
from shapewright.tracking import Comparison, Metrics, Sink
from shapewright.tracking.settings import LoggerSection, client_variables
from shapewright.tracking.wandb_files import last_logged_frames

TABLE = "shapes"
_INIT_TIMEOUT, _FINISH_TIMEOUT = 30.0, 60.0
"""Seconds to wait for W&B to start and to finish a run, unless a `WANDB_*_TIMEOUT` is set."""


@dataclass(eq=False)
class WandbSink(Sink):
    folder: Path
    settings: LoggerSection
    warn: Warn
    run_id: str
    sweep_id: str | None = None
    has_logged: bool = False
    location: str | None = None
    """The run's URL, or its folder when offline. Set by `open`."""

    name = "W&B"

    def __post_init__(self) -> None:
        self._cleanup = ExitStack()
        self._wandb: Any = None
        self._run: Any = None
        self._unsent_trace: Sequence[Comparison] = ()

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self.has_logged |= bool(history)
        if self.settings.mode == "online":
            try:
                self._start(plan, "online")
            except Exception as error:
                message = "W&B cannot be reached, so this run is logged offline"
                fix = "run `wandb login`; `wandb sync` uploads an offline run"
                self.warn(LOGGING_FAILED(message, notes=[str(error).strip()], help=fix))
        if self._run is None:
            self._start(plan, "offline")
        self.can_recover = True
        if history:
            self._log_missing(history)

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Logs the predicted and observed shapes as a W&B table. `close` retries on failure."""
        self._unsent_trace = comparisons
        rows = [list(map(_as_cell, astuple(comparison))) for comparison in comparisons]
        columns = [field.name for field in fields(Comparison)]
        self._run.log({TABLE: self._wandb.Table(columns=columns, data=rows)}, commit=False)
        self._unsent_trace = ()

    def metrics(self, metrics: Metrics) -> None:
        self._run.log(dict(metrics))

    def video(self, path: Path, frames: int | None = None) -> None:
        """Adds a GIF to the next metrics or, after training, to the summary. W&B's step stays."""
        video = self._wandb.Video(str(path), format="gif")
        if frames is None:
            self._run.summary["eval/video"] = video
        else:
            self._run.log({"eval/video": video}, commit=False)

    def close(self, *, failed: bool) -> None:
        with self._cleanup:
            if self._run is not None and self._run is not self._wandb.run:
                self._cleanup.callback(self._finish, failed=failed)
            if self._unsent_trace:
                self.trace(self._unsent_trace)

    def _start(self, plan: Plan, mode: Any) -> None:
        with ExitStack() as cleanup:
            wandb = self._wandb = cleanup.enter_context(_client(self.folder, mode))
            if wandb.run is not None and wandb.run.id == self.run_id:
                # The caller has already started this run, as happens under `wandb.agent`.
                run: Any = wandb.run
                run.config.update(thaw(plan.config), allow_val_change=True)
            else:
                # Offline, `resume` makes `wandb sync` append to the run instead of restarting it.
                may_exist = mode == "online" and "WANDB_RESUME" not in os.environ
                client_settings = wandb.Settings(
                    silent=True,
                    console="off",
                    sweep_id=self.sweep_id,
                    finish_timeout_raises=True,
                    init_timeout=os.environ.get("WANDB_INIT_TIMEOUT", _INIT_TIMEOUT),
                    finish_timeout=os.environ.get("WANDB_FINISH_TIMEOUT", _FINISH_TIMEOUT),
                )
                run = wandb.init(
                    dir=os.environ.get("WANDB_DIR", self.folder),
                    id=self.run_id,
                    resume="allow" if self.has_logged or may_exist else None,
                    allow_val_change=True,
                    mode=mode,
                    config=thaw(plan.config),
                    reinit="create_new",
                    settings=client_settings,
                    **self.settings.model_dump(exclude={"mode", "default_mode", "tensorboard"}),
                )
            run.define_metric("*", step_metric="frames")
            self.location = str(Path(run.dir).parent) if run.offline else run.url
            self._run, self._cleanup = run, cleanup.pop_all()

    def _log_missing(self, history: Sequence[Metrics]) -> None:
        """After a resume, logs the iterations of `history` that W&B has not yet received."""
        # W&B drops any step that is not after its last step. So its step keeps counting up, and
        # the metric `frames` gives the position of an iteration that is trained again.
        if self._run.offline:
            current = Path(self._run.dir).parent
            logs = current.parent.glob(f"*run-*/run-{glob.escape(self.run_id)}.wandb")
            earlier = [log for log in logs if log.parent != current]  # none if synced and removed
            sent = max(map(last_logged_frames, earlier), default=inf)
            self._run.log({}, sum(metrics["frames"] <= sent for metrics in history), commit=False)
        else:
            sent = self._run.summary.get("frames", -1)
        for metrics in history:
            if metrics["frames"] > sent:
                self.metrics(metrics)

    def _finish(self, *, failed: bool) -> None:
        files = Path(self._run.dir).parent
        try:
            self._run.finish(exit_code=int(failed))
        except TimeoutError:
            message = "W&B has not taken all of this run in time"
            self.warn(LOGGING_FAILED(message, help=f"`wandb sync {files}` uploads the rest"))


@contextmanager
def _client(folder: Path, mode: str) -> Iterator[ModuleType]:
    """Imports and yields `wandb`, silenced. At the end, stops its background process if ours."""
    with environment(**client_variables(folder, mode)), ExitStack() as cleanup:
        with importing():
            import wandb

        # The service reads the variables once, so each job of a sweep needs a new service.
        if wandb.run is None:
            cleanup.callback(_stop_service, wandb)
        # A silent client shows no login prompts, of which only the first would time out.
        cleanup.callback(wandb.termsetup, wandb.setup().settings, None)
        wandb.termsetup(wandb.Settings(silent=True), None)
        yield wandb


def _stop_service(wandb: ModuleType) -> None:
    with suppress(SystemExit):  # raised if the service has died
        wandb.teardown()


def _as_cell(value: object) -> str | bool:
    """Converts a value to a table cell. Shapes become text, since a column must have one type."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(str, value))}]"
    if value is None:
        return "missing"
    return value if isinstance(value, bool) else str(value)
