"""Divides envs among worker processes, which write each step into shared memory."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from math import inf

from shapewright import linux, machine
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import WORKER_FAILED
from shapewright.envs.env_setup import EnvSetup, no_op
from shapewright.envs.values import Array, Arrays
from shapewright.envs.vector_env import SECONDS_TO_CLOSE, VectorEnv
from shapewright.envs.worker import DONE, RESET, SEEDED_RESET, STEP, SharedStepBuffer, WorkerFailure
from shapewright.watchdog import Deadline

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerVectorEnv(VectorEnv):
    """Steps envs in worker processes, with the results of a LocalVectorEnv of the same seed.

    Arrays pass through shared memory. Workers are new interpreters that import neither torch nor
    the caller's `__main__`, so they start quickly, even from a daemon process.
    """

    def __init__(self, setup: EnvSetup, count: int, folders: Sequence[str]) -> None:
        """Starts `count` workers, which import the user's modules from `folders`."""
        self._setup = setup
        self._stoppable = Deadline(inf)
        """A deadline that never expires, used so that a stop signal can end a wait for a worker."""
        remote = replace(setup, mismatch=no_op, warn=no_op, timeout=inf, has_peers=False)
        cuts = [setup.envs * number // count for number in range(count + 1)]
        with ExitStack() as cleanup, linux.anonymous_file() as memory:
            self._shared = SharedStepBuffer(setup.specs, memory.fileno(), slice(None))
            self._workers = []
            for start, stop in pairwise(cuts):
                self._workers.append(_Worker(range(start, stop), memory.fileno()))
                cleanup.callback(self._workers[-1].end)
            for worker, core in zip(self._workers, _cores_for(count), strict=True):
                cleanup.callback(worker.disconnect)  # so that all close their envs in parallel
                worker.channel.settimeout(setup.startup_timeout)
                worker.send(pickle.dumps((remote, worker.envs, folders, core)))
            self._wait()
            for worker in self._workers:
                worker.channel.settimeout(setup.timeout)
            self._cleanup = cleanup.pop_all()

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        self._shared.reset_mask[:], self._shared.seeds[:] = reset_mask, seeds or 0
        return self._run(RESET if seeds is None else SEEDED_RESET, self._shared.after_reset)

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        for group, array in self._shared.actions.items():
            array[...] = actions[group]
        return self._run(STEP, self._shared.after_step)

    def close(self) -> None:
        self._cleanup.close()

    def _run(self, command: bytes, results: Arrays) -> Arrays:
        for worker in self._workers:
            worker.send(command)
        self._wait()
        return {key: array.copy() for key, array in results.items()}

    def _wait(self) -> None:
        for worker in self._workers:
            with self._stoppable:
                failure = worker.receive(self._setup.warn)
            if failure:
                for key, shape, dtype in failure.mismatches:
                    self._setup.mismatch(key, shape and (self._setup.envs, *shape[1:]), dtype)
                if failure.diagnostics:
                    raise Fault(*failure.diagnostics)
                raise worker.fault(f"raised {failure.headline}", failure.traceback)


def _cores_for(workers: int) -> Sequence[int | None]:
    """Returns the core to pin each worker to, or Nones unless there is one worker per core."""
    cores = linux.allowed_cores()
    return cores if len(cores) == workers else [None] * workers


class _Worker:
    def __init__(self, envs: range, memory: int) -> None:
        self.envs = envs
        self.channel, worker_end = socket.socketpair()
        self._replies = self.channel.makefile("rb")
        lifeline, self._lifeline = os.pipe()
        descriptors = (worker_end.fileno(), memory, lifeline)
        code = f"from shapewright.envs.worker import main; main{descriptors}"
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                env=machine.child_environment() | _ONE_THREAD,
                pass_fds=descriptors,
                start_new_session=True,  # a terminal's Ctrl-C is for the parent
            )
        except OSError as error:
            self.disconnect()
            os.close(self._lifeline)
            raise self.fault(f"cannot be started: {error.strerror}") from None
        finally:
            worker_end.close()
            os.close(lifeline)

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # `receive` reports why the worker is gone
            self.channel.sendall(message)

    def receive(self, warn: Warn) -> WorkerFailure | None:
        try:
            while self._replies.read(1) != DONE:
                message = pickle.load(self._replies)
                if isinstance(message, WorkerFailure):
                    return message
                warn(message)
            return None
        except TimeoutError:
            self._process.kill()
            waited = f"gave no answer in {self.channel.gettimeout():g} s"
            fix = "if the env is only slow, raise `collector.timeout`"
            raise self.fault(waited, help=fix) from None
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            status = self._wait_or_kill()
            fix = "the system may have run out of memory" if status == -signal.SIGKILL else ""
            raise self.fault(f"was ended {machine.describe_exit(status)}", help=fix) from None

    def fault(self, what: str, notes: Sequence[str] = (), help: str = "") -> Fault:
        first, last = self.envs[0], self.envs[-1]
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        fix = help or "with `collector.workers=0`, envs are stepped in the training process"
        return Fault(WORKER_FAILED(f"the worker of {envs} {what}", notes=notes, help=fix))

    def disconnect(self) -> None:
        self._replies.close()
        self.channel.close()

    def end(self) -> None:
        self.disconnect()
        self._wait_or_kill()
        os.close(self._lifeline)

    def _wait_or_kill(self) -> int:
        try:
            return self._process.wait(SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            return self._process.wait()
