"""The first import of torch and of the env libraries."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from shapewright import machine
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS


@contextmanager
def runtime_imported() -> Iterator[None]:
    """For the block that first imports torch. Keeps the libraries quiet from then on."""
    # pygame greets on import, probes for sound, and would take over SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    try:
        with machine.importing():
            yield
    except ModuleNotFoundError as error:
        message = f"this needs the package `{error.name}`, which is not installed"
        raise Fault(
            MACHINE_LACKS(message, help="install Shapewright with its dependencies")
        ) from None
    logging.getLogger("torchrl").setLevel(logging.WARNING)


@contextmanager
def distributed_imported() -> Iterator[None]:
    """The same for one of a run's processes. torch would log a native stack for each lost peer."""
    level = os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR")
    with machine.environment(TORCH_CPP_LOG_LEVEL=level), runtime_imported():
        yield
