"""Joins the processes that `torchrun` or Slurm has started into one distributed run."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from shapewright import machine
from shapewright.checker.findings import UNUSED, Findings
from shapewright.checker.reading import read_options
from shapewright.checker.resources import is_launched, launched_as
from shapewright.checker.sections import DistributedSection
from shapewright.config import Config
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PROCESS_FAILED
from shapewright.outputs import write_text
from shapewright.runs.distributed.launchers import Launched, launched
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import distributed_imported
from shapewright.runs.reopening import load_config
from shapewright.runs.result import Result

if TYPE_CHECKING:
    from torch.distributed import Store

R = TypeVar("R", bound=Result | None)
_LAUNCH = ".launch"
"""The file in a run's folder that identifies the `torchrun` command which made the run."""
_commands: list[str] = []
"""The config-and-arguments hash of each distributed run so far, to identify it after a restart."""
_is_inside = False


def as_one_run(
    config: Callable[[], Config], arguments: Sequence[object], lead: Callable[[], R], warn: Warn
) -> R | Result:
    """Calls `lead`, which trains a run, in rank 0, while the other ranks train along with it.

    All ranks return its Result, and must have the same config and command-line `arguments`.
    """
    global _is_inside
    if _is_inside or not (task := launched()):
        return lead()
    section = read_options(Findings(composed := config()), DistributedSection, "distributed")
    if section is None or section.processes == 1:
        return lead()
    machine.refuse_on_windows("several processes", "distributed.processes", "set it to 1")
    _is_inside = True
    try:
        return _join(task, section.timeout, composed, _digest(composed, arguments), lead, warn)
    finally:
        _is_inside = False


def folder_before_restart() -> Path | None:
    """Returns the folder of the run to resume if `torchrun` has restarted us, or else None."""
    if not is_launched() or not (store := _launchers_store()).check([key := _folder_key()]):
        return None
    # Anyone can write to the store, so the folder must prove that it is this user's and command's.
    marker = Path(os.fsdecode(store.get(key)), _LAUNCH)
    with suppress(OSError):
        if marker.lstat().st_uid == os.getuid() and marker.read_bytes() == key.encode():
            return marker.parent
    return None


def remember_folder(folder: Path) -> None:
    """Notes the run's folder in `torchrun`'s key-value store, to resume it after a restart."""
    if is_launched() and (task := launched()) and task.job is None:
        write_text(folder / _LAUNCH, _folder_key())
        _launchers_store().set(_folder_key(), os.fsencode(folder.absolute()))  # type: ignore[arg-type]


def _join(
    task: Launched, timeout: float, config: Config, digest: str, lead: Callable[[], R], warn: Warn
) -> R | Result:
    with distributed_imported():
        from shapewright.backend.collectives import connected
        from shapewright.backend.rendezvous import Member, Rendezvous, on_loopback
        from shapewright.runs.distributed.protocol import Followers, follow

    _commands.append(digest)
    with ExitStack() as cleanup:
        member = Member(task.rank, task.size, task.local_rank)
        rendezvous = cleanup.enter_context(Rendezvous(_launchers_store(), member, timeout))
        with launched_as(task.size, task.local_size):
            restarted = folder_before_restart()  # before the leader can store a new folder
        digests = rendezvous.exchange(digest)
        if len(set(digests)) == 1:
            is_one_host = len(set(rendezvous.hosts)) == 1
            if task.is_on_one_node or (is_one_host and _meets_on_loopback(task)):
                cleanup.enter_context(on_loopback())
            env = os.environ
            is_allotted = "SLURM_CPUS_PER_TASK" in env and "LOCAL_WORLD_SIZE" not in env
            cleanup.enter_context(machine.sharing_cores(1 if is_allotted else task.local_size))
            cleanup.enter_context(connected(rendezvous))
            if task.rank:
                config = load_config(RunFolder(restarted)) if restarted else config
                return follow(rendezvous, config)
            with launched_as(task.size, task.local_size):
                result = lead()
            assert result is not None
            Followers(rendezvous).finish(result)
            return result
        other = next(rank for rank in range(len(digests)) if digests[rank] != digests[0])
        message = f"process {other} has other arguments, or another config, than process 0"
        if task.job is None:
            raise Fault(PROCESS_FAILED(message, help="give every machine the same command"))
    warn(UNUSED(f"{message}, so each makes a run of its own", help="set `distributed.processes=1`"))
    return lead()


def _digest(config: Config, arguments: Sequence[object]) -> str:
    values = {key: value for key, value in config.resolved.values.items() if key != "logger"}
    return sha256(json.dumps([arguments, values], default=str).encode()).hexdigest()


def _folder_key() -> str:
    return f"folder/{_commands[-1]}/{_commands.count(_commands[-1])}"


def _meets_on_loopback(task: Launched) -> bool:
    return task.address()[0].startswith("127.")


@cache
def _launchers_store() -> "Store":
    """Returns the torch.distributed store that the ranks share, one for all runs of a script."""
    from torch.distributed import PrefixStore

    from shapewright.backend.rendezvous import STARTUP_SECONDS, store_at

    task, listener = launched(), None
    assert task is not None
    host, port = task.address()
    if not task.rank and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        try:
            listener = socket.create_server((host if _meets_on_loopback(task) else "", port))
        except OSError as error:
            message = f"process 0 cannot listen on port {port}: {error.strerror}"
            raise Fault(PROCESS_FAILED(message, help="name a free one in `MASTER_PORT`")) from None
    return PrefixStore(f"shapewright/{task.job}", store_at(host, port, STARTUP_SECONDS, listener))
