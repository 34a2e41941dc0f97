"""Where a run's processes meet, and find out which of them has failed, died or hung.

A collective call only raises that a connection has closed or timed out. So the process that finds
this out sets an alarm in torch's key-value store, and a thread of every process answers it.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from subprocess import Popen
from typing import Literal, NamedTuple, Self
from uuid import uuid4

import torch.distributed as dist

from shapewright import machine
from shapewright.component import Frozen
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED

LEAST_TO_START = 120
"""Seconds that are allowed for starting and for ending, however short the timeout is."""
_ALARM, _TICK, _TO_ANSWER, _TO_LEAVE = "alarm", 0.1, 2.0, 10.0
_INTERRUPT = signal.SIGVTALRM
"""A signal that neither a scheduler nor the env's watchdog uses."""
_GO_ON = "`shapewright resume` goes on from the last checkpoint"


class Member(NamedTuple):
    """A process's place among those of a run."""

    rank: int
    size: int
    local_rank: int


class _Answer(Frozen):
    """What a process says when the alarm is set."""

    state: Literal["waiting", "busy", "failed", "stopped"]
    diagnostics: tuple[Diagnostic, ...] = ()
    errors: Sequence[str] = ()
    """What the transport has raised."""


class Rendezvous:
    """One meeting of the processes. `children` are those that this one has started, by rank.

    A process that does not leave soon after a failure is ended, since a launcher may not do that.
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
        """What this process is to raise, once that is known."""
        self.is_leader_lost = False
        self.note_failure: Callable[[BaseException], None] = lambda failure: None
        """Is called from another thread if this process hangs, before it is ended."""
        self._cleanup, self._can_interrupt = ExitStack(), False
        self._is_waiting, self._meetings = False, 0
        self._answer: _Answer | None = None
        self._has_decided, self._is_leaving = threading.Event(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="rendezvous", daemon=True)

    def __enter__(self) -> Self:
        self.store = dist.PrefixStore(self._agree_on_prefix(), self.store)
        self.hosts = self.exchange(socket.gethostname())
        if self._children and threading.current_thread() is threading.main_thread():
            earlier = signal.signal(_INTERRUPT, lambda *_: self.require_whole())
            self._cleanup.callback(signal.signal, _INTERRUPT, earlier)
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
        """Waits for all processes, for long enough to start, and returns the text of each."""
        self._meetings += 1
        keys = [f"{self._meetings}/{rank}" for rank in range(self.member.size)]
        with self.waiting():
            self.store.set(keys[self.member.rank], text)
            self._await(lambda: [n for n, key in enumerate(keys) if not self.store.check([key])])
            return [each.decode() for each in self.store.multi_get(keys)]

    def require_whole(self) -> None:
        """Raises if another process is known to have failed."""
        if self.failure:
            raise self.failure

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a block that waits for the others. Its error becomes one that names the cause."""
        self.require_whole()
        self._is_waiting = True
        try:
            yield
        except RuntimeError as error:  # which is all that Gloo and NCCL raise
            self._raise_alarm(_Answer(state="waiting", errors=str(error).splitlines()[:1]))
            raise self.failure or self._lost([0]) from error
        finally:
            self._is_waiting = False

    def report(self, error: BaseException) -> None:
        """Tells the others why this process leaves."""
        if not isinstance(error, Exception):
            self._raise_alarm(_Answer(state="stopped"))
            return
        lines = "".join(traceback.format_exception(error)).splitlines()
        plain = PROCESS_FAILED(f"{type(error).__name__}: {error}", notes=["\n".join(lines[-40:])])
        found = error.diagnostics if isinstance(error, Fault) else (plain,)
        self._raise_alarm(_Answer(state="failed", diagnostics=found))

    def _raise_alarm(self, answer: _Answer) -> None:
        """Only the watcher calls the store, which may never reply if its process hangs."""
        if self._answer is None and self._watcher.is_alive():
            self._answer = answer
            self._has_decided.wait(2 * _TO_ANSWER)

    def _agree_on_prefix(self) -> str:
        """`torchrun` keeps its store over restarts, which its machines need not count alike."""
        store, own = self.store, uuid4().hex

        def unwelcomed() -> list[int]:
            return [] if store.check([f"welcome/{own}"]) else [0]

        def absent() -> list[int]:
            ranks = [n for n in range(1, self.member.size) if not store.check([f"{own}/1/{n}"])]
            for key in (f"hello/{rank}" for rank in ranks):
                if store.check([key]):
                    store.set(f"welcome/{store.get(key).decode()}", own)
            return ranks

        with self.waiting():
            store.set(f"hello/{self.member.rank}", own)
            self._await(unwelcomed if self.member.rank else absent)
            return store.get(f"welcome/{own}").decode() if self.member.rank else own

    def _await(self, missing: Callable[[], list[int]]) -> None:
        seconds = max(self.timeout, LEAST_TO_START)
        deadline = time.monotonic() + seconds
        while ranks := missing():
            self.require_whole()
            if ended := [rank for rank in ranks if self._ending(rank)]:
                self._raise_alarm(_Answer(state="waiting"))
                raise self.failure or self._lost(ended)
            if time.monotonic() > deadline:
                raise self._late(ranks, seconds)
            time.sleep(_TICK / 5)

    def _watch(self) -> None:
        try:
            while not (self._answer or self.store.check([_ALARM]) or self._has_lost_a_child()):
                if self._is_leaving.wait(_TICK):
                    self._sign_off(range(self.member.size), _TO_LEAVE)
                    return
            self.failure = self._blame(answers := self._roll_call())
            self._sign_off(answers, _TO_ANSWER / 2)
        except dist.DistError:
            self.failure = self.failure or self._lost([0])
        self._has_decided.set()
        for child in self._children.values():
            child.kill()
        if not self._is_leaving.wait(_TO_LEAVE):
            self._end_hung_process(self.failure)

    def _end_hung_process(self, failure: BaseException) -> None:
        """A parent may be the user's notebook, so it first gets the chance to raise the failure."""
        self.note_failure(failure)
        if self._can_interrupt and not failure.__traceback__:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
            self._is_leaving.wait(_TO_ANSWER)
        is_cleaning_up = self._children and failure.__traceback__
        if not self._is_leaving.wait(LEAST_TO_START if is_cleaning_up else 0):
            print(failure, file=sys.stderr, flush=True)
            os._exit(1)

    def _has_lost_a_child(self) -> bool:
        """NCCL, unlike Gloo, need not notice."""
        return any(child.poll() for child in self._children.values())

    def _roll_call(self) -> dict[int, _Answer]:
        own = self._answer or _Answer(state="waiting" if self._is_waiting else "busy")
        keys = [f"answer/{rank}" for rank in range(self.member.size)]
        self.store.set(keys[self.member.rank], own.model_dump_json())
        self.store.set(_ALARM, "")
        self._allow(_TO_ANSWER, keys)
        found = {rank: key for rank, key in enumerate(keys) if self.store.check([key])}
        return {n: _Answer.model_validate_json(self.store.get(key)) for n, key in found.items()}

    def _sign_off(self, ranks: Iterable[int], seconds: float) -> None:
        """The store may end with the leader, which therefore lets the others finish with it."""
        self.store.set(f"left/{self.member.rank}", "")
        if not self.member.rank:
            self._allow(seconds, [f"left/{rank}" for rank in ranks])

    def _allow(self, seconds: float, keys: list[str]) -> None:
        deadline = time.monotonic() + seconds
        while not self.store.check(keys) and time.monotonic() < deadline:
            time.sleep(_TICK / 5)

    def _blame(self, answers: Mapping[int, _Answer]) -> BaseException:
        """Blames a process that has failed, or else a silent one, or else a busy one."""
        for rank, answer in answers.items():
            if answer.state == "stopped":
                return KeyboardInterrupt()
            if answer.state == "failed":
                note = f"that is in {self._named([rank])}"
                return Fault(*(replace(d, notes=(*d.notes, note)) for d in answer.diagnostics))
        if silent := [rank for rank in range(self.member.size) if rank not in answers]:
            return self._lost(silent)
        if busy := [rank for rank, answer in answers.items() if answer.state == "busy"]:
            return self._late(busy, self.timeout)
        message = "all processes were waiting, for different things or on a broken connection"
        fix = "each must make the same calls, such as to `masked_mean`, whatever its data"
        errors = dict.fromkeys(error for answer in answers.values() for error in answer.errors)
        return Fault(PROCESS_FAILED(message, notes=list(errors), help=fix))

    def _lost(self, ranks: list[int]) -> Fault:
        self.is_leader_lost |= 0 in ranks
        ending = self._ending(ranks[0])
        how = f"was ended {ending}" if ending else "has died, or does not answer"
        return Fault(PROCESS_FAILED(f"{self._named(ranks[:1])} {how}", help=_GO_ON))

    def _late(self, ranks: list[int], seconds: float) -> Fault:
        self.is_leader_lost |= 0 in ranks
        message = f"{self._named(ranks)} kept the others waiting for {seconds:g} s"
        fix = f"if it is only slow, raise `distributed.timeout`; {_GO_ON}"
        return Fault(PROCESS_FAILED(message, "distributed.timeout", help=fix))

    def _ending(self, rank: int) -> str | None:
        status = self._children[rank].poll() if rank in self._children else None
        return None if status is None else machine.ending(status)

    def _named(self, ranks: list[int]) -> str:
        hosts = ", ".join(dict.fromkeys(self.hosts[rank] for rank in ranks)) if self.hosts else ""
        where = f" (on {hosts})" * bool(hosts)
        return f"process {', '.join(map(str, ranks))} of {self.member.size}{where}"
