"""Imports torch and the env libraries quietly, and reports missing packages."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from shapewright import machine
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS


@contextmanager
def runtime_imported() -> Iterator[None]:
    """A block for importing torch and env libraries: mutes them, and reports a missing package."""
    # pygame greets on import, probes for sound, and would take over SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    try:
        with machine.importing():
            yield
    except ModuleNotFoundError as error:
        raise _missing(error.name, "install Shapewright with its dependencies") from None
    logging.getLogger("torchrl").setLevel(logging.WARNING)


@contextmanager
def distributed_imported() -> Iterator[None]:
    """Works like `runtime_imported`, and mutes torch's C++ warnings, as when a rank disconnects."""
    level = os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR")
    with machine.environment(TORCH_CPP_LOG_LEVEL=level), runtime_imported():
        yield


def require_packages(names: Sequence[str], *keys: str) -> None:
    """Raises a Fault, located at the config `keys`, if an optional package is not installed."""
    for name in names:
        if find_spec(name) is None:
            raise _missing(name, f"run `pip install {' '.join(names)}`", *keys)


def _missing(package: str | None, fix: str, *keys: str) -> Fault:
    message = f"this needs the package `{package}`, which is not installed"
    return Fault(MACHINE_LACKS(message, *keys, help=fix))
