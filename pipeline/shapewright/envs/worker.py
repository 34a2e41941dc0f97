"""The worker process, which steps its share of the envs on the parent's command."""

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
from shapewright.envs.shared_buffer import DONE, MESSAGE, SEEDED_RESET, STEP, SharedStepBuffer
from shapewright.envs.simulator import Simulator
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.shapes import Specs
from shapewright.shapes.batches import for_envs
from shapewright.targets import using_code_of

_SPIN_SECONDS = 0.004  # about the time that a policy takes to act


class WorkerConfig(NamedTuple):
    """The settings that the parent sends to a new worker."""

    make: Callable[[], Simulator]
    specs: Specs
    patterns: Mapping[str, Sequence[str]]
    seed: int
    envs: range
    habits: Habits
    folders: Sequence[str] = ()
    """The folders that hold the user's modules."""
    core: int | None = None
    """The CPU core that the worker is pinned to, if any."""


class WorkerFailure(NamedTuple):
    """The report that a worker sends when its env raises. Only a Fault has `diagnostics`."""

    diagnostics: tuple[Diagnostic, ...]
    headline: str
    traceback: list[str]
    mismatches: list[tuple[Any, ...]]


def main(channel: int, memory: int, lifeline: int) -> None:
    for descriptor in (channel, memory, lifeline):
        os.set_inheritable(descriptor, False)  # or an env's child would hide the worker's death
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
            failure = WorkerFailure(diagnostics, headline, lines, mismatches)
            parent.sendall(MESSAGE + pickle.dumps(failure))


def _serve(
    config: WorkerConfig, parent: socket.socket, memory: int, mismatches: list[tuple[Any, ...]]
) -> None:
    with suppress(AttributeError, OSError):
        # Otherwise the first worker to wake preempts the parent before it has woken the others.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if config.core is not None:
            os.sched_setaffinity(0, {config.core})
    shared = SharedStepBuffer(config.specs, memory, slice(config.envs.start, config.envs.stop))
    vector_env = LocalVectorEnv(
        config.make,
        for_envs(config.specs, len(config.envs)),
        config.patterns,
        lambda *mismatch: mismatches.append(mismatch),
        seed=config.seed,
        first=config.envs.start,
        habits=config.habits,
        warn=once_each(lambda warning: parent.sendall(MESSAGE + pickle.dumps(warning))),
    )
    with closing(vector_env):
        parent.sendall(DONE)
        # The first worker never polls, which leaves one core free for the policy.
        while command := _next_command(parent, _SPIN_SECONDS if config.envs.start else 0):
            if command == STEP:
                arrays = vector_env.step(shared.actions)
            else:
                seeds = shared.seeds.tolist() if command == SEEDED_RESET else None
                arrays = vector_env.reset(shared.reset_mask, seeds)
            for key, array in arrays.items():
                shared.after_step[key][...] = array
            parent.sendall(DONE)


def _next_command(parent: socket.socket, spin_seconds: float) -> bytes:
    """Polls for `spin_seconds`, and then blocks. A core that has gone to sleep is slow to wake."""
    deadline = time.perf_counter() + spin_seconds
    while time.perf_counter() < deadline:
        try:
            return parent.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            os.sched_yield()
    return parent.recv(1)


def _bind_to_parent(lifeline: int) -> None:
    """Makes the OS kill this process and its children when the parent closes the `lifeline` pipe.

    No Python code has to run, so this also ends an env that hangs. Signals that ask a run to stop
    are ignored here, because the parent must first finish its step and save.
    """
    import fcntl

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
