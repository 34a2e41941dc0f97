"""Runs a function in several processes, as a launcher would. They fork from one that has torch."""

import os
import pickle
import socket
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from processes import fork_server, started
from shapewright.backend import rendezvous
from shapewright.backend.collectives import connected
from shapewright.backend.rendezvous import Member, Rendezvous, on_loopback, store_at
from shapewright.runs.child_processes import tethered
from shapewright.runs.distributed import local_followers


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_torchrun(rank, size, port):
    """Each process is on a node of its own."""
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


def as_slurm(rank, size, port):
    own = {"PROCID": rank, "LOCALID": rank, "STEP_NUM_TASKS": size, "STEP_NUM_NODES": 1}
    return {f"SLURM_{name}": value for name, value in own.items()} | {"MASTER_PORT": port}


def set_variables(variables):
    os.environ.update({name: str(value) for name, value in variables.items()})


def end_hung_process_sooner():
    rendezvous._TO_LEAVE = 1


def have_frozen_leader_killed_sooner():
    local_followers.tethered = lambda _, *arguments: tethered("impatient_follower", *arguments)


def _prepare(variables, hangs):
    set_variables(variables)
    if hangs:
        end_hung_process_sooner()


@contextmanager
def launched(*words, size=2, by=as_torchrun, port=None, more=None, hanging=None):
    """Starts the command in each process, which prints to `RANK.txt`.

    The process whose rank is `hanging` waits less long before it ends itself.
    """
    port = port or free_port()
    with ExitStack() as cleanup:
        yield [
            cleanup.enter_context(
                started(
                    *(str(word).replace("{rank}", str(rank)) for word in words),
                    log=f"{rank}.txt",
                    first=partial(_prepare, by(rank, size, port) | (more or {}), rank == hanging),
                )
            )
            for rank in range(size)
        ]


def _member(function, rank, size, port, listener):
    store = store_at("127.0.0.1", port, 120, listener)
    member = Member(rank, size, rank)
    with on_loopback(), Rendezvous(store, member, 120) as met, connected(met):
        Path(f"{rank}.pickle").write_bytes(pickle.dumps(pickle.loads(function)()))
        met.exchange()


def in_processes(function, size=2):
    """Returns what the function returns in each process of a group."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        function = pickle.dumps(function)  # multiprocessing would share its tensors' memory
        context = fork_server()
        members = [
            context.Process(target=_member, args=(function, n, size, port, None if n else listener))
            for n in range(size)
        ]
        for each in members:
            each.start()
    for each in members:
        each.join()
    assert [each.exitcode for each in members] == [0] * size
    return [pickle.loads(Path(f"{rank}.pickle").read_bytes()) for rank in range(size)]
