"""Checks a config, then trains it in a folder that Hydra has made."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import shapewright
from shapewright.api.checking import Argument, split
from shapewright.checker import Verdict, check_config
from shapewright.checker.counts import TOO_BIG
from shapewright.config import Config, Loader
from shapewright.config.launch import Launch
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE, MACHINE_LACKS
from shapewright.plan import Plan
from shapewright.tracking import JsonlSink, Metrics, Sink, Tracker
from shapewright.tracking.jsonl import METRICS
from shapewright.tracking.wandb_sink import WandbSink

Warn = Callable[[Diagnostic], None]

_clock_starts = [shapewright._IMPORTED]
"""The first run of a process counts its start-up. A later one starts its own clock."""


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    plan: Plan
    metrics: tuple[Metrics, ...]
    """The lines of `metrics.jsonl`."""
    wandb: str | None
    """The W&B run's URL, or its folder when offline."""


def run(*arguments: Argument, config_dir: str | Path | None = None) -> Result:
    """Checks and trains one config: an experiment file, overrides, or both.

    Raises a Fault for a mistake in the config or the env. Warnings go to Python's `warnings`.
    """
    paths, overrides = split(arguments)
    if len(paths) > 1:
        raise ValueError(f"a run takes one experiment file, not {len(paths)}")
    loader = Loader(paths[0] if paths else None, Path(config_dir) if config_dir else None)
    for diagnostic in admitted(loader.compose(overrides)).diagnostics:
        _warn(diagnostic)
    launch = Launch(loader, overrides)
    claim(launch.folder)
    return launch.run(partial(job, warn=_warn))


def admitted(config: Config) -> Verdict:
    """The verdict on a config that may run on this machine, or a Fault."""
    verdict = check_config(config)
    diagnostics = for_running(verdict.diagnostics)
    if any(diagnostic.severity == "error" for diagnostic in diagnostics):
        raise Fault(*diagnostics)
    return verdict


def for_running(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """What `check` only warns of, since it may be on another machine, stops a run."""
    return [replace(d, severity="error") if d.code == TOO_BIG.id else d for d in diagnostics]


def claim(folder: Path | None) -> None:
    """Makes sure that results can go there and overwrite none, before Hydra writes anything."""
    if folder is None:
        return
    try:
        if any(
            path.stat().st_size
            for pattern in (METRICS, f"*/{METRICS}")
            for path in folder.glob(pattern)
        ):
            message = f"`{folder}` holds the results of another run"
            raise Fault(FOLDER_UNUSABLE(message, help="name a new folder, or remove this one"))
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise Fault(FOLDER_UNUSABLE(f"`{folder}` cannot be used: {error.strerror}")) from None
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Fault(FOLDER_UNUSABLE(f"`{nearest}` is not a folder that can be written to"))


def job(config: Config, folder: Path, *, warn: Warn, watchers: Sequence[Sink] = ()) -> Result:
    """Checks again, since an adaptive sweeper's point has not been seen before."""
    started = _clock_starts.pop() if _clock_starts else time.monotonic()
    verdict = admitted(config)
    plan, logger = verdict.plan, verdict.logger
    assert plan is not None
    assert logger is not None
    claim(folder)
    wandb = WandbSink(folder, logger, warn)
    tracker = Tracker(
        [JsonlSink(folder), *([wandb] * (logger.mode != "disabled")), *watchers], warn
    )
    history: list[Metrics] = []
    with runtime_imported():
        from shapewright.runtime.training import Training
    tracker.open(plan)
    failed = True
    try:
        with Training(plan, tracker, folder) as training:
            for metrics in training:
                seconds = round(time.monotonic() - started, 3)
                history.append({"frames": metrics["frames"], "seconds": seconds, **metrics})
                tracker.metrics(history[-1])
        failed = False
    except Fault as fault:
        raise Fault(*map(config.locate, fault.diagnostics)) from fault.__cause__
    finally:
        tracker.close(failed=failed)
    return Result(folder, plan, tuple(history), None if wandb in tracker.broken else wandb.location)


@contextmanager
def runtime_imported() -> Iterator[None]:
    """For the block that first imports torch. Keeps the libraries quiet from then on."""
    # pygame greets on import, probes for sound, and would take over SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs the package `{error.name}`, which is not installed"
        raise Fault(
            MACHINE_LACKS(message, help="install Shapewright with its dependencies")
        ) from None
    logging.getLogger("torchrl").setLevel(logging.WARNING)


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(str(Fault(diagnostic)), stacklevel=3)
