"""The real W&B client, kept quiet, and off the network unless asked."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from shapewright.component.frozen import thaw
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.machine import environment, importing
from shapewright.plan import Plan
from shapewright.tracking.settings import LoggerSection
from shapewright.tracking.sink import Comparison, Metrics, Sink

TABLE = "shapes"
_PATIENCE = 30.0
"""Seconds to wait for a login or for the server. Without a limit, the prompt waits for ever."""


class WandbSink(Sink):
    """A sink that logs to one W&B run."""

    name = "W&B"

    def __init__(
        self, folder: Path, settings: LoggerSection, warn: Callable[[Diagnostic], None], run_id: str
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._warn = warn
        self._id = run_id
        self._cleanup = ExitStack()
        self._run: Any = None
        self.location: str | None = None
        """The run's URL, or its folder when offline."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._step = len(history)
        if self._settings.mode == "online":
            try:
                self._start(plan, "online")
            except Exception as error:
                self._cleanup.close()
                message = "W&B cannot be reached, so this run is logged offline"
                fix = "run `wandb login`; `wandb sync` uploads an offline run"
                self._warn(LOGGING_FAILED(message, notes=[str(error).strip()], help=fix))
            else:
                return
        self._start(plan, "offline")

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        import wandb

        # The cells of a column must share one type, which shapes of different ranks do not.
        rows: list[Any] = [
            [cell if isinstance(cell, bool) else _text(cell) for cell in asdict(each).values()]
            for each in comparisons
        ]
        columns: list[Any] = [field.name for field in fields(Comparison)]
        self._run.log({TABLE: wandb.Table(columns=columns, data=rows)}, self._step, commit=False)

    def metrics(self, metrics: Metrics) -> None:
        self._run.log(dict(metrics), self._step, commit=True)
        self._step += 1

    def video(self, path: Path) -> None:
        """It goes to the summary, so that it takes no step from a run that may be resumed."""
        import wandb

        self._run.summary["eval/video"] = wandb.Video(str(path), format="gif")

    def close(self, *, failed: bool) -> None:
        with self._cleanup:
            if self._run is not None:
                self._run.finish(exit_code=int(failed))

    def _start(self, plan: Plan, mode: Any) -> None:
        # Only these variables stop the client's telemetry and keep its files in the run's folder.
        home = self._folder / "wandb"
        self._cleanup.enter_context(
            environment(
                WANDB_MODE=mode,
                WANDB_ERROR_REPORTING="false",
                WANDB_SILENT="true",
                WANDB_DATA_DIR=str(home / "data"),
                WANDB_CACHE_DIR=str(home / "cache"),
            )
        )
        with importing():
            import wandb

        # The service reads the variables once, so each job of a sweep starts its own.
        if wandb.run is None:
            self._cleanup.callback(wandb.teardown)
        self._run = wandb.init(
            dir=self._folder,
            id=self._id,
            resume="allow" if mode == "online" else None,
            allow_val_change=True,
            mode=mode,
            config=thaw(plan.config),
            reinit="create_new",
            settings=wandb.Settings(
                silent=True, console="off", login_timeout=_PATIENCE, init_timeout=_PATIENCE
            ),
            **self._settings.model_dump(exclude={"mode"}),
        )
        self._run.define_metric("*", step_metric="frames")
        self.location = str(Path(self._run.dir).parent) if self._run.offline else self._run.url


def _text(cell: object) -> str:
    if isinstance(cell, tuple):
        return f"[{', '.join(map(str, cell))}]"
    return "missing" if cell is None else str(cell)
