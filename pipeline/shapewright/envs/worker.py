"""A worker's process: it steps its share of the envs whenever it is told to."""

import os
import pickle
import signal
import socket
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from shapewright.component.env_adapter import Habits
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import once_each
from shapewright.envs.shared_buffer import (
    DONE,
    FAILED,
    SEEDED_RESET,
    STEP,
    WARNED,
    SharedStepBuffer,
    message,
)
from shapewright.envs.simulator import Simulator
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.shapes import Specs
from shapewright.shapes.batches import for_envs
from shapewright.targets import using_code_of

_SPIN_SECONDS = 0.004


class WorkerConfig(NamedTuple):
    """What a worker is told when it starts."""

    make: Callable[[], Simulator]
    specs: Specs
    patterns: Mapping[str, Sequence[str]]
    seed: int
    envs: range
    habits: Habits
    folders: Sequence[str] = ()
    """Where the user's modules are."""
    core: int | None = None
    """The one that it keeps to, if any."""


class WorkerFailure(NamedTuple):
    """What a worker sends back when its env has raised."""

    diagnostics: tuple[Diagnostic, ...]
    """Those of a Fault."""
    headline: str
    traceback: list[str]
    mismatches: list[tuple[Any, ...]]


def main(channel: int, memory: int, lifeline: int) -> None:
    for descriptor in (channel, memory, lifeline):
        os.set_inheritable(descriptor, False)  # or a child of an env would hide this one's death
    _bind_to_parent(lifeline)
    mismatches: list[tuple[Any, ...]] = []
    with socket.socket(fileno=channel) as parent, suppress(ConnectionError):
        try:
            with parent.makefile("rb") as file:
                config = pickle.load(file)
            with using_code_of(config.folders):
                _serve(config, parent, memory, mismatches)
        except Exception as error:
            diagnostics = error.diagnostics if isinstance(error, Fault) else ()
            lines = "".join(traceback.format_exception(error)).splitlines()
            headline = f"{type(error).__name__}: {error}".partition("\n")[0]
            parent.sendall(message(FAILED, WorkerFailure(diagnostics, headline, lines, mismatches)))


def _serve(
    config: WorkerConfig, parent: socket.socket, memory: int, mismatches: list[tuple[Any, ...]]
) -> None:
    with suppress(AttributeError, OSError):
        # Or the first to be woken takes the parent's core before the others have been told.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if config.core is not None:
            os.sched_setaffinity(0, {config.core})
    shared = SharedStepBuffer(config.specs, memory, slice(config.envs.start, config.envs.stop))
    vector_env = LocalVectorEnv(
        config.make,
        for_envs(config.specs, len(config.envs)),
        config.patterns,
        lambda *found: mismatches.append(found),
        seed=config.seed,
        first=config.envs.start,
        habits=config.habits,
        warn=once_each(lambda warning: parent.sendall(message(WARNED, warning))),
    )
    with closing(vector_env):
        parent.sendall(DONE)
        # The first one sleeps, to leave the policy a core: waiting awake there slows it down.
        while command := _next_command(parent, _SPIN_SECONDS if config.envs.start else 0):
            if command == STEP:
                arrays = vector_env.step(shared.actions)
            else:
                seeds = shared.seeds.tolist() if command == SEEDED_RESET else None
                arrays = vector_env.reset(shared.chosen, seeds)
            for key, array in arrays.items():
                shared.after_step[key][...] = array
            parent.sendall(DONE)


def _next_command(parent: socket.socket, spin_seconds: float) -> bytes:
    """A core that sleeps is slow to wake, so it stays up for as long as a policy usually takes."""
    deadline = time.perf_counter() + spin_seconds
    while time.perf_counter() < deadline:
        try:
            return parent.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            os.sched_yield()
    return parent.recv(1)


def _bind_to_parent(lifeline: int) -> None:
    """When the parent's end of the pipe closes, the system ends this process and its children.

    That needs no Python to run, so it also ends an env that hangs. The signals that ask a run to
    stop are left to the parent, which must first finish its step and save.
    """
    import fcntl

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
