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

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.shapes import Specs
from shapewright.shapes.batches import for_envs
from shapewright.simulation.board import DONE, FAILED, SEEDED_RESET, STEP, Board
from shapewright.simulation.simulator import Simulator
from shapewright.simulation.stepper import LocalStepper

_AWAKE = 0.004


class Charge(NamedTuple):
    """What a worker is told when it starts."""

    make: Callable[[], Simulator]
    specs: Specs
    patterns: Mapping[str, Sequence[str]]
    seed: int
    envs: range
    core: int | None = None
    """The one that it keeps to, if any."""


class Failure(NamedTuple):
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
                charge = pickle.load(file)
            _serve(charge, parent, memory, mismatches)
        except Exception as error:
            diagnostics = error.diagnostics if isinstance(error, Fault) else ()
            lines = "".join(traceback.format_exception(error)).splitlines()
            headline = f"{type(error).__name__}: {error}".partition("\n")[0]
            parent.sendall(FAILED + pickle.dumps(Failure(diagnostics, headline, lines, mismatches)))


def _serve(
    charge: Charge, parent: socket.socket, memory: int, mismatches: list[tuple[Any, ...]]
) -> None:
    with suppress(AttributeError, OSError):
        # Or the first to be woken takes the parent's core before the others have been told.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if charge.core is not None:
            os.sched_setaffinity(0, {charge.core})
    board = Board(charge.specs, memory, slice(charge.envs.start, charge.envs.stop))
    stepper = LocalStepper(
        charge.make,
        for_envs(charge.specs, len(charge.envs)),
        charge.patterns,
        lambda *found: mismatches.append(found),
        seed=charge.seed,
        first=charge.envs.start,
    )
    with closing(stepper):
        parent.sendall(DONE)
        # The first one sleeps, to leave the policy a core: waiting awake there slows it down.
        while order := _next_order(parent, _AWAKE if charge.envs.start else 0):
            if order == STEP:
                arrays = stepper.step(board.actions)
            else:
                seeds = board.seeds.tolist() if order == SEEDED_RESET else None
                arrays = stepper.reset(board.chosen, seeds)
            for key, array in arrays.items():
                board.after_step[key][...] = array
            parent.sendall(DONE)


def _next_order(parent: socket.socket, awake: float) -> bytes:
    """A core that sleeps is slow to wake, so it stays up for as long as a policy usually takes."""
    bedtime = time.perf_counter() + awake
    while time.perf_counter() < bedtime:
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

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
