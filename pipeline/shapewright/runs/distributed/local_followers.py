"""Starts ranks 1 and up of a distributed run as subprocesses, each of which runs this module."""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import TYPE_CHECKING

from shapewright import machine
from shapewright.checker.resources import is_launched
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan
from shapewright.runs.child_processes import tethered
from shapewright.runs.distributed.blueprint import from_parent
from shapewright.runs.distributed.launchers import LOOPBACK
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import distributed_imported, runtime_imported
from shapewright.runs.locking import locked
from shapewright.runs.signals import DeferredSignals
from shapewright.usercode.discovery import named_code

if TYPE_CHECKING:
    from shapewright.runs.distributed.protocol import Followers

_EXIT_SECONDS = 10
"""A process that has not exited this long after the end of the run is taken to be hung."""


@contextmanager
def followers_of(plan: Plan) -> Iterator["Followers"]:
    """Yields rank 0's link to the run's other ranks, starting them unless a launcher has."""
    size, timeout = plan.distributed.processes, plan.distributed.timeout
    if size == 1 or is_launched():
        with runtime_imported():
            from shapewright.backend.collectives import current_rendezvous
            from shapewright.runs.distributed.protocol import Followers

        yield Followers(current_rendezvous() if size > 1 else None)
        return
    machine.refuse_on_windows("several processes", "distributed.processes", "set it to 1")
    for key, target in named_code(plan.model_dump(mode="json")):
        if key.endswith(".target") and target.startswith(("__main__.", "__main__:")):
            message = f"`{target}` is in your script, which the other processes do not run"
            fix = "move it into a module"
            raise Fault(CANNOT_BUILD(message, "distributed.processes", help=fix))
    with ExitStack() as cleanup:
        cleanup.enter_context(machine.sharing_cores(size))
        listener = cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
        port, children = listener.getsockname()[1], {}
        for rank in range(1, size):
            command = tethered(__name__, json.dumps([rank, size, port, timeout]))
            child = Popen(command, env=machine.child_environment(), stdin=PIPE)
            children[rank] = cleanup.enter_context(child)
            cleanup.callback(child.kill)
        with runtime_imported():
            from shapewright.backend.collectives import connected
            from shapewright.backend.rendezvous import Member, Rendezvous, on_loopback, store_at
            from shapewright.runs.distributed.protocol import Followers

        store, member = store_at(LOOPBACK, port, timeout, listener), Member(0, size, 0)
        cleanup.enter_context(on_loopback())
        rendezvous = cleanup.enter_context(Rendezvous(store, member, timeout, children))
        cleanup.enter_context(connected(rendezvous))
        yield Followers(rendezvous, [child.stdin for child in children.values() if child.stdin])
        rendezvous.exchange()
        for child in children.values():
            with suppress(TimeoutExpired):
                child.wait(_EXIT_SECONDS)


def _main(rank: int, size: int, port: int, timeout: float) -> int:
    """Trains as one of ranks 1 and up, and returns the exit status. Rank 0 reports errors."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the leader too
    leader, blueprint = os.getppid(), None
    with distributed_imported():
        from shapewright.backend.collectives import connected, receive
        from shapewright.backend.rendezvous import (
            STARTUP_SECONDS,
            Member,
            Rendezvous,
            on_loopback,
            store_at,
        )
        from shapewright.runs.distributed.protocol import train_along

    store = store_at(LOOPBACK, port, STARTUP_SECONDS, None)
    rendezvous = Rendezvous(store, Member(rank, size, rank), timeout)
    try:
        with on_loopback(), rendezvous, connected(rendezvous):
            rendezvous.exchange()
            message = receive(0)
            blueprint = from_parent(message["blueprint"])
            # Never undone: if rank 0 dies, SIGTERM must not end this process before it reports.
            signals = DeferredSignals().__enter__()
            train_along(rendezvous, blueprint, message, signals)
            rendezvous.exchange()
    except BaseException as error:
        if rendezvous.is_leader_lost and rank == 1:
            print(error, file=sys.stderr, flush=True)
            if blueprint:
                _kill_if_hung(leader, RunFolder(Path(blueprint.folder)), error)
        return 1
    return 0


def _kill_if_hung(leader: int, folder: RunFolder, error: BaseException) -> None:
    """Kills rank 0, whose pid is `leader`, if it does not exit in time, and records `error`."""
    if _wait_for_exit(leader):
        return
    os.kill(leader, signal.SIGKILL)
    _wait_for_exit(leader)
    with suppress(Fault), locked(folder.path):
        folder.write_failure(folder.outcome(), error)


def _wait_for_exit(parent: int) -> bool:
    deadline = time.monotonic() + _EXIT_SECONDS
    while os.getppid() == parent and time.monotonic() < deadline:
        time.sleep(0.05)
    return os.getppid() != parent


if __name__ == "__main__":
    sys.exit(_main(*json.loads(sys.argv[1])))
