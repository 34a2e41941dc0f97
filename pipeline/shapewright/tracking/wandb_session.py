"""The real W&B client, set up for one run: quiet, off the network unless asked, and stopped."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shapewright.machine import environment, importing
from shapewright.tracking.wandb_variables import OPTIONS, RUN_ID, SWEEP_ID


@contextmanager
def wandb_session(folder: Path, mode: str) -> Iterator[None]:
    """Imports the client and starts its service, unless the program has a W&B run of its own."""
    with ExitStack() as cleanup:
        cleanup.enter_context(_variables(folder, mode))
        with importing():
            import wandb

        # The service reads the variables once, so each job of a sweep starts its own.
        if wandb.run is None:
            cleanup.callback(_stop_service)
        # A silent client shows no login prompt. Of its two, only the first would ever time out.
        cleanup.callback(wandb.termsetup, wandb.setup().settings, None)
        wandb.termsetup(wandb.Settings(silent=True), None)
        yield


@contextmanager
def _variables(folder: Path, mode: str) -> Iterator[None]:
    """Hides those that are empty or have been read already, which the client might refuse."""
    hidden = {
        name: text
        for name, text in os.environ.items()
        if name in (*OPTIONS, RUN_ID, SWEEP_ID) or (name.startswith("WANDB_") and not text)
    }
    files = {
        name: os.environ.get(name) or str(folder / "wandb" / part)
        for name, part in (("WANDB_DATA_DIR", "data"), ("WANDB_CACHE_DIR", "cache"))
    }
    with environment(**hidden):
        for name in hidden:
            del os.environ[name]
        # Only variables stop the client's telemetry: arguments come too late.
        with environment(
            WANDB_MODE=mode, WANDB_ERROR_REPORTING="false", WANDB_SILENT="true", **files
        ):
            yield


def _stop_service() -> None:
    import wandb

    with suppress(SystemExit):  # raised if the service has died
        wandb.teardown()
