"""The worker process, which steps its share of the envs into memory shared with its parent."""

import mmap
import os
import pickle
import signal
import socket
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapewright import linux
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import once_each
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.values import Arrays
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes, for_envs
from shapewright.shapes.keys import NEXT, following, is_carried, is_info, under
from shapewright.targets import using_code_of

STEP, RESET, SEEDED_RESET = b"s", b"r", b"S"
"""The commands that a worker receives."""
DONE, MESSAGE = b".", b"!"
"""A worker's replies. `MESSAGE` is followed by a pickled warning or `WorkerFailure`."""
_ALIGNMENT = 64
_SPIN_SECONDS = 0.004  # about the time that a policy takes to act


class SharedStepBuffer:
    """One step's arrays in the shared memory file `descriptor`, viewed for the envs in `rows`."""

    def __init__(self, specs: Specs, descriptor: int, rows: slice) -> None:
        envs = specs[following("done")].shape[:1]
        layout = {key: (spec.shape, str(spec.dtype)) for key, spec in specs.items()}
        layout |= {".reset_mask": (envs, "bool"), ".seeds": (envs, "uint64")}
        sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values()]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        os.ftruncate(descriptor, starts[-1])
        memory = mmap.mmap(descriptor, starts[-1])
        arrays: Arrays = {
            key: np.ndarray(shape, dtype, memory, start)[rows]
            for (key, (shape, dtype)), start in zip(layout.items(), starts, strict=False)
        }
        self.reset_mask, self.seeds = arrays[".reset_mask"], arrays[".seeds"]
        self.actions = {group: arrays[f"{group}.action"] for group in agent_axes(specs)}
        self.after_step = {
            key.removeprefix(f"{NEXT}."): arrays[key]
            for key in specs
            if is_carried(key) or under(key, NEXT)
        }
        rewards = {f"{group}.reward" for group in self.actions}
        self.after_reset = {
            key: array
            for key, array in self.after_step.items()
            if not (key in rewards or is_info(key))
        }


class WorkerFailure(NamedTuple):
    """The exception that a worker reports to its parent. `diagnostics` is empty unless a Fault."""

    diagnostics: tuple[Diagnostic, ...]
    headline: str
    traceback: list[str]
    mismatches: list[tuple[Any, ...]]


def main(channel: int, memory: int, lifeline: int) -> None:
    for descriptor in (channel, memory, lifeline):
        os.set_inheritable(descriptor, False)  # or an env's child would hide the worker's death
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)  # the parent must first finish its step and save
    linux.kill_group_when_closed(lifeline)
    mismatches: list[tuple[Any, ...]] = []
    with socket.socket(fileno=channel) as parent, suppress(ConnectionError):
        try:
            with parent.makefile("rb") as file:
                setup, envs, folders, core = pickle.load(file)
            linux.schedule_as_worker(core)
            with using_code_of(folders):
                _serve(setup, envs, parent, memory, mismatches)
        except Exception as error:
            diagnostics = error.diagnostics if isinstance(error, Fault) else ()
            lines = "".join(traceback.format_exception(error)).splitlines()
            headline = f"{type(error).__name__}: {error}".partition("\n")[0]
            failure = WorkerFailure(diagnostics, headline, lines, mismatches)
            parent.sendall(MESSAGE + pickle.dumps(failure))


def _serve(
    setup: EnvSetup, envs: range, parent: socket.socket, memory: int, mismatches: list[Any]
) -> None:
    shared = SharedStepBuffer(setup.specs, memory, slice(envs.start, envs.stop))
    warn = once_each(lambda warning: parent.sendall(MESSAGE + pickle.dumps(warning)))
    setup = replace(setup, warn=warn, mismatch=lambda *mismatch: mismatches.append(mismatch))
    share = replace(setup, specs=for_envs(setup.specs, len(envs)), first_env=envs.start)
    with closing(LocalVectorEnv(share)) as vector_env:
        parent.sendall(DONE)
        # The first worker never polls, which leaves one core free for the policy.
        while command := _next_command(parent, _SPIN_SECONDS if envs.start else 0):
            if command == STEP:
                arrays = vector_env.step(shared.actions)
            else:
                seeds = shared.seeds.tolist() if command == SEEDED_RESET else None
                arrays = vector_env.reset(shared.reset_mask, seeds)
            for key, array in arrays.items():
                shared.after_step[key][...] = array
            parent.sendall(DONE)


def _next_command(parent: socket.socket, spin_seconds: float) -> bytes:
    """Returns the parent's next command byte. Polls for `spin_seconds` first, to react faster."""
    deadline = time.perf_counter() + spin_seconds
    while time.perf_counter() < deadline:
        try:
            return parent.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            os.sched_yield()
    return parent.recv(1)
