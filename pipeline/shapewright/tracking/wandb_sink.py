"""Logs a run to W&B."""

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, fields
from math import inf
from pathlib import Path
from typing import Any

from shapewright.component.frozen import thaw
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.plan import Plan
from shapewright.tracking.settings import LoggerSection
from shapewright.tracking.sink import Comparison, Metrics, Sink
from shapewright.tracking.wandb_files import last_logged_frames
from shapewright.tracking.wandb_session import wandb_session

TABLE = "shapes"
_TIMEOUTS = {"init_timeout": 30.0, "finish_timeout": 60.0}
"""Seconds to wait for the server, unless a variable such as `WANDB_INIT_TIMEOUT` is set."""


class WandbSink(Sink):
    """A sink that logs to one W&B run."""

    name = "W&B"

    def __init__(
        self,
        folder: Path,
        settings: LoggerSection,
        warn: Callable[[Diagnostic], None],
        run_id: str,
        *,
        sweep_id: str | None = None,
        has_logged: bool = False,
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._warn = warn
        self._id, self._sweep_id = run_id, sweep_id
        self._has_logged = has_logged
        self._cleanup = ExitStack()
        self._run: Any = None
        self._unsent_trace: Sequence[Comparison] = ()
        self.location: str | None = None
        """The run's URL, or its folder when offline."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._has_logged |= bool(history)
        if self._settings.mode == "online":
            try:
                self._start(plan, "online")
            except Exception as error:
                message = "W&B cannot be reached, so this run is logged offline"
                fix = "run `wandb login`; `wandb sync` uploads an offline run"
                self._warn(LOGGING_FAILED(message, notes=[str(error).strip()], help=fix))
        if self._run is None:
            self._start(plan, "offline")
        self.can_recover = True
        if history:
            self._catch_up(history)

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Online, a table needs the server's answer. If that fails, `close` tries again."""
        import wandb

        self._unsent_trace = comparisons
        # The cells of a column must share one type, which shapes of different ranks do not.
        rows: list[Any] = [
            [cell if isinstance(cell, bool) else _text(cell) for cell in asdict(each).values()]
            for each in comparisons
        ]
        columns: list[Any] = [field.name for field in fields(Comparison)]
        self._run.log({TABLE: wandb.Table(columns=columns, data=rows)}, commit=False)
        self._unsent_trace = ()

    def metrics(self, metrics: Metrics) -> None:
        self._run.log(dict(metrics))

    def video(self, path: Path) -> None:
        """It goes to the summary, so that it takes no step from a run that may be resumed."""
        import wandb

        self._run.summary["eval/video"] = wandb.Video(str(path), format="gif")

    def close(self, *, failed: bool) -> None:
        import wandb

        with self._cleanup:
            if self._run not in (None, wandb.run):
                self._cleanup.callback(self._finish, failed=failed)
            if self._unsent_trace:
                self.trace(self._unsent_trace)

    def _start(self, plan: Plan, mode: Any) -> None:
        with ExitStack() as cleanup:
            cleanup.enter_context(wandb_session(self._folder, mode))
            import wandb

            if wandb.run is not None and wandb.run.id == self._id:
                # The program has started this very run, as a function under `wandb.agent` does.
                run: Any = wandb.run
                run.config.update(thaw(plan.config), allow_val_change=True)
            else:
                # Offline, `resume` makes `wandb sync` add to the run, where it would start anew.
                may_exist = mode == "online" and "WANDB_RESUME" not in os.environ
                run = wandb.init(
                    dir=os.environ.get("WANDB_DIR", self._folder),
                    id=self._id,
                    resume="allow" if self._has_logged or may_exist else None,
                    allow_val_change=True,
                    mode=mode,
                    config=thaw(plan.config),
                    reinit="create_new",
                    settings=self._client_settings(),
                    **self._settings.model_dump(exclude={"mode", "default_mode"}),
                )
            run.define_metric("*", step_metric="frames")
            self.location = str(Path(run.dir).parent) if run.offline else run.url
            self._run, self._cleanup = run, cleanup.pop_all()

    def _client_settings(self) -> Any:
        import wandb

        timeouts: dict[str, Any] = {
            name: os.environ.get(f"WANDB_{name.upper()}", seconds)
            for name, seconds in _TIMEOUTS.items()
        }
        return wandb.Settings(
            silent=True,
            console="off",
            sweep_id=self._sweep_id,
            finish_timeout_raises=True,
            **timeouts,
        )

    def _catch_up(self, history: Sequence[Metrics]) -> None:
        """Logs the iterations of `history` that the server or the earlier offline logs lack.

        W&B drops a step that is not past its last one. So the client counts the steps, on from the
        server's last, and `frames` says where an iteration belongs that is trained again.
        """
        if self._run.offline:
            sent = max(map(last_logged_frames, self._earlier_logs()), default=inf)
            self._run.log({}, sum(metrics["frames"] <= sent for metrics in history), commit=False)
        else:
            sent = self._run.summary.get("frames", -1)
        for metrics in history:
            if metrics["frames"] > sent:
                self.metrics(metrics)

    def _earlier_logs(self) -> list[Path]:
        """There are none if the user has synced and removed them."""
        current = Path(self._run.dir).parent
        logs = current.parent.glob(f"*run-*/run-{glob.escape(self._id)}.wandb")
        return [log for log in logs if log.parent != current]

    def _finish(self, *, failed: bool) -> None:
        files = Path(self._run.dir).parent
        try:
            self._run.finish(exit_code=int(failed))
        except TimeoutError:
            message = "W&B has not taken all of this run in time"
            self._warn(LOGGING_FAILED(message, help=f"`wandb sync {files}` uploads the rest"))


def _text(cell: object) -> str:
    if isinstance(cell, tuple):
        return f"[{', '.join(map(str, cell))}]"
    return "missing" if cell is None else str(cell)
