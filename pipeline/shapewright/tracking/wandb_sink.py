"""The real W&B client, kept quiet, and off the network unless asked."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from shapewright.component.frozen import thaw
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.plan import Plan
from shapewright.tracking.settings import LoggerSection
from shapewright.tracking.sink import Comparison, Metrics, Sink

TABLE = "shapes"
_PATIENCE = 30.0
"""Seconds to wait for a login or for the server. Without a limit, the prompt waits for ever."""


class WandbSink(Sink):
    name = "W&B"

    def __init__(
        self, folder: Path, settings: LoggerSection, warn: Callable[[Diagnostic], None]
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._warn = warn
        self._cleanup = ExitStack()
        self._run: Any = None
        self.location: str | None = None
        """The run's URL, or its folder when offline."""

    def open(self, plan: Plan) -> None:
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
        self._run.log({TABLE: wandb.Table(columns=columns, data=rows)}, commit=False)

    def metrics(self, metrics: Metrics) -> None:
        self._run.log(dict(metrics))

    def close(self, *, failed: bool) -> None:
        with self._cleanup:
            if self._run is not None:
                self._run.finish(exit_code=int(failed))

    def _start(self, plan: Plan, mode: Any) -> None:
        # Only these variables stop the client's telemetry and keep its files in the run's folder.
        home = self._folder / "wandb"
        self._cleanup.enter_context(
            _environment(
                WANDB_MODE=mode,
                WANDB_ERROR_REPORTING="false",
                WANDB_SILENT="true",
                WANDB_DATA_DIR=str(home / "data"),
                WANDB_CACHE_DIR=str(home / "cache"),
            )
        )
        import wandb

        # The service reads the variables once, so each job of a sweep starts its own.
        if wandb.run is None:
            self._cleanup.callback(wandb.teardown)
        self._run = wandb.init(
            dir=self._folder,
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


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
