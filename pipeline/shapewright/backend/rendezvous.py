"""Connects a run's processes, and works out which of them has failed, died or hung.

A collective call reports only that a connection closed or timed out. So the process that gets the
error sets an alarm key in torch's key-value store, and a thread in each process posts its status.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from subprocess import Popen
from typing import Any, Literal, NamedTuple, Self
from uuid import uuid4

import torch.distributed as dist

from shapewright import linux, machine
from shapewright.component.frozen import Frozen
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED

STARTUP_SECONDS = 120
"""The least time that processes get to start up or shut down, whatever `distributed.timeout` is."""
_ALARM, _TICK, _TO_ANSWER, _TO_LEAVE = "alarm", 0.1, 2.0, 10.0
_RESUME_HINT = "`shapewright resume` continues from the last checkpoint"


class Member(NamedTuple):
    """A process's rank, the number of processes, and the process's rank on its machine."""

    rank: int
    size: int
    local_rank: int


class _Status(Frozen):
    """What a process was doing when a failure was noticed. All post one, to find the culprit."""

    state: Literal["waiting", "busy", "failed", "stopped"]
    diagnostics: tuple[Diagnostic, ...] = ()
    errors: Sequence[str] = ()  # what Gloo or NCCL raised


class Rendezvous:
    """A context in which a run's processes meet through `store`, and watch each other for failure.

    `children` are the processes that this one started, by rank. A process that does not exit soon
    after a failure is killed, since a launcher may not kill it.
    """

    def __init__(
        self,
        store: dist.Store,
        member: Member,
        timeout: float,
        children: Mapping[int, "Popen[bytes]"] | None = None,
    ) -> None:
        self.store, self.member, self.timeout = store, member, timeout
        self._children = children or {}
        self.hosts: list[str] = []
        self.failure: BaseException | None = None
        """The error to raise here once any process has failed, died or hung. None until then."""
        self.is_leader_lost = False
        self.nccl: Any = None
        """The process group for GPU tensors, if no two processes share a GPU. The rest use Gloo."""
        self.note_failure: Callable[[BaseException], None] = lambda failure: None
        """A hook that records the run's failure when this process hangs and is about to exit."""
        self._cleanup, self._can_interrupt = ExitStack(), False
        self._is_waiting, self._exchanges = False, 0
        self._status: _Status | None = None
        self._has_decided, self._is_leaving = threading.Event(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="rendezvous", daemon=True)

    def __enter__(self) -> Self:
        self.store = dist.PrefixStore(self._agree_on_prefix(), self.store)
        self.hosts = self.exchange(socket.gethostname())
        if self._children and threading.current_thread() is threading.main_thread():
            # This wakes a hung main thread. Neither schedulers nor the env's watchdog use it.
            previous = signal.signal(signal.SIGVTALRM, lambda *_: self.raise_if_failed())
            self._cleanup.callback(signal.signal, signal.SIGVTALRM, previous)
            self._can_interrupt = True
        self._watcher.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:
            self.report(error)
        self._is_leaving.set()
        self._watcher.join(_TO_ANSWER if error else _TO_LEAVE)
        self._cleanup.close()

    def exchange(self, text: str = "") -> list[str]:
        """A barrier: waits for all processes to call it, and returns their `text`s by rank."""
        self._exchanges += 1
        keys = [f"{self._exchanges}/{rank}" for rank in range(self.member.size)]
        with self.waiting():
            self.store.set(keys[self.member.rank], text)
            self._await(lambda: [n for n, key in enumerate(keys) if not self.store.check([key])])
            return [value.decode() for value in self.store.multi_get(keys)]

    def raise_if_failed(self) -> None:
        """Raises if another process is known to have failed."""
        if self.failure:
            raise self.failure

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wraps a collective call, and replaces a transport error by one that names the cause."""
        self.raise_if_failed()
        self._is_waiting = True
        try:
            yield
        except RuntimeError as error:  # Gloo and NCCL raise no more specific type
            self._raise_alarm(_Status(state="waiting", errors=str(error).splitlines()[:1]))
            raise self.failure or self._lost_error([0]) from error
        finally:
            self._is_waiting = False

    def report(self, error: BaseException) -> None:
        """Tells the other processes the error with which this process exits."""
        if not isinstance(error, Exception):
            self._raise_alarm(_Status(state="stopped"))
            return
        lines = "".join(traceback.format_exception(error)).splitlines()
        plain = PROCESS_FAILED(f"{type(error).__name__}: {error}", notes=["\n".join(lines[-40:])])
        diagnostics = error.diagnostics if isinstance(error, Fault) else (plain,)
        self._raise_alarm(_Status(state="failed", diagnostics=diagnostics))

    def _raise_alarm(self, status: _Status) -> None:
        """Tells all processes of a failure, with this one's `status`, and awaits the diagnosis."""
        if self._status is None and self._watcher.is_alive():
            self._status = status
            self._has_decided.wait(2 * _TO_ANSWER)

    def _agree_on_prefix(self) -> str:
        """Returns a prefix for store keys that all processes share, and no earlier attempt used."""
        # `torchrun` keeps its store across restarts, which its machines may count differently.
        store, token = self.store, uuid4().hex

        def awaited_by_follower() -> list[int]:
            return [] if store.check([f"welcome/{token}"]) else [0]

        def awaited_by_leader() -> list[int]:
            ranks = [n for n in range(1, self.member.size) if not store.check([f"{token}/1/{n}"])]
            for key in (f"hello/{rank}" for rank in ranks):
                if store.check([key]):
                    store.set(f"welcome/{store.get(key).decode()}", token)
            return ranks

        with self.waiting():
            store.set(f"hello/{self.member.rank}", token)
            self._await(awaited_by_follower if self.member.rank else awaited_by_leader)
            return store.get(f"welcome/{token}").decode() if self.member.rank else token

    def _await(self, missing: Callable[[], list[int]]) -> None:
        seconds = max(self.timeout, STARTUP_SECONDS)
        deadline = time.monotonic() + seconds
        while ranks := missing():
            self.raise_if_failed()
            if ended := [rank for rank in ranks if self._exit_reason(rank)]:
                self._raise_alarm(_Status(state="waiting"))
                raise self.failure or self._lost_error(ended)
            if time.monotonic() > deadline:
                raise self._timeout_error(ranks, seconds)
            time.sleep(_TICK / 5)

    def _watch(self) -> None:
        try:
            while not (self._status or self.store.check([_ALARM])):
                if any(child.poll() for child in self._children.values()):
                    break  # NCCL, unlike Gloo, may not notice that a process has died
                if self._is_leaving.wait(_TICK):
                    self._sign_off(range(self.member.size), _TO_LEAVE)
                    return
            self.failure = self._blame(statuses := self._gather_statuses())
            self._sign_off(statuses, _TO_ANSWER / 2)
        except dist.DistError:
            self.failure = self.failure or self._lost_error([0])
        self._has_decided.set()
        for child in self._children.values():
            child.kill()
        if not self._is_leaving.wait(_TO_LEAVE):
            self._end_hung_process(self.failure)

    def _end_hung_process(self, failure: BaseException) -> None:
        """Exits this hung process, after trying to raise `failure` in its main thread if it can."""
        self.note_failure(failure)
        if self._can_interrupt and not failure.__traceback__:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)
            self._is_leaving.wait(_TO_ANSWER)
        is_cleaning_up = self._children and failure.__traceback__
        if not self._is_leaving.wait(STARTUP_SECONDS if is_cleaning_up else 0):
            print(failure, file=sys.stderr, flush=True)
            os._exit(1)

    def _gather_statuses(self) -> dict[int, _Status]:
        status = self._status or _Status(state="waiting" if self._is_waiting else "busy")
        keys = [f"answer/{rank}" for rank in range(self.member.size)]
        self.store.set(keys[self.member.rank], status.model_dump_json())
        self.store.set(_ALARM, "")
        self._wait_for_keys(_TO_ANSWER, keys)
        posted = {rank: key for rank, key in enumerate(keys) if self.store.check([key])}
        return {n: _Status.model_validate_json(self.store.get(key)) for n, key in posted.items()}

    def _sign_off(self, ranks: Iterable[int], seconds: float) -> None:
        """Marks this process as finished. Rank 0 waits up to `seconds` for `ranks` to finish."""
        self.store.set(f"left/{self.member.rank}", "")
        if not self.member.rank:
            self._wait_for_keys(seconds, [f"left/{rank}" for rank in ranks])

    def _wait_for_keys(self, seconds: float, keys: list[str]) -> None:
        deadline = time.monotonic() + seconds
        while not self.store.check(keys) and time.monotonic() < deadline:
            time.sleep(_TICK / 5)

    def _blame(self, statuses: Mapping[int, _Status]) -> BaseException:
        """Returns the error naming the culprit: a rank that raised, else a lost or a slow one."""
        for rank, status in statuses.items():
            if status.state == "stopped":
                return KeyboardInterrupt()
            if status.state == "failed":
                note = f"that is in {self._describe([rank])}"
                return Fault(*(replace(d, notes=(*d.notes, note)) for d in status.diagnostics))
        if silent := [rank for rank in range(self.member.size) if rank not in statuses]:
            return self._lost_error(silent)
        if busy := [rank for rank, status in statuses.items() if status.state == "busy"]:
            return self._timeout_error(busy, self.timeout)
        message = "all processes were waiting, for different things or on a broken connection"
        fix = "each must make the same calls, such as to `masked_mean`, whatever its data"
        errors = dict.fromkeys(line for s in statuses.values() for line in s.errors)
        return Fault(PROCESS_FAILED(message, notes=list(errors), help=fix))

    def _lost_error(self, ranks: list[int]) -> Fault:
        self.is_leader_lost |= 0 in ranks
        ending = self._exit_reason(ranks[0])
        how = f"was ended {ending}" if ending else "has died, or does not answer"
        return Fault(PROCESS_FAILED(f"{self._describe(ranks[:1])} {how}", help=_RESUME_HINT))

    def _timeout_error(self, ranks: list[int], seconds: float) -> Fault:
        self.is_leader_lost |= 0 in ranks
        message = f"{self._describe(ranks)} kept the others waiting for {seconds:g} s"
        fix = f"if it is only slow, raise `distributed.timeout`; {_RESUME_HINT}"
        return Fault(PROCESS_FAILED(message, "distributed.timeout", help=fix))

    def _exit_reason(self, rank: int) -> str | None:
        status = self._children[rank].poll() if rank in self._children else None
        return None if status is None else machine.describe_exit(status)

    def _describe(self, ranks: list[int]) -> str:
        hosts = ", ".join(dict.fromkeys(self.hosts[rank] for rank in ranks)) if self.hosts else ""
        where = f" (on {hosts})" if hosts else ""
        return f"process {', '.join(map(str, ranks))} of {self.member.size}{where}"


def store_at(host: str, port: int, seconds: float, listener: socket.socket | None) -> dist.Store:
    """Connects to torch's key-value store at `host:port`. Given a `listener`, also hosts it."""
    try:
        return dist.TCPStore(
            host,
            port,
            is_master=listener is not None,
            timeout=timedelta(seconds=seconds),
            wait_for_workers=False,
            master_listen_fd=listener.detach() if listener else None,
        )
    except dist.DistError as error:
        message = f"process 0 cannot be reached at `{host}:{port}`"
        raise Fault(PROCESS_FAILED(message, notes=str(error).splitlines()[:1])) from None


def on_loopback() -> AbstractContextManager[None]:
    """Returns a context in which Gloo and NCCL listen only on the loopback interface."""
    name = linux.loopback_interface()
    return machine.environment(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
