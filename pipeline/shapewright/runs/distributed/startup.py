"""Makes one run of the processes that a launcher has started."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from shapewright import machine
from shapewright.checker.counts import UNUSED
from shapewright.checker.distributed import is_launched, launched_as
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_options
from shapewright.checker.sections import DistributedSection
from shapewright.config import Config
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PROCESS_FAILED
from shapewright.outputs import write_text
from shapewright.runs.distributed.follower import follow
from shapewright.runs.distributed.launchers import Launched, launched
from shapewright.runs.distributed.leader import Followers
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import distributed_imported
from shapewright.runs.result import Result

if TYPE_CHECKING:
    from torch.distributed import Store

R = TypeVar("R", bound=Result | None)
_LAUNCH = ".launch"
"""The file in a run's folder that says which of `torchrun`'s commands has made the run."""
_commands: list[str] = []
"""A digest of each run that this process has been launched for."""
_is_inside = False


def as_one_run(
    config: Callable[[], Config], words: Sequence[object], lead: Callable[[], R], warn: Warn
) -> R | Result:
    """Calls `lead` in process 0, and follows it in the others. All return its Result.

    `words` are the arguments, which the processes must agree on, as on the config.
    """
    global _is_inside
    if _is_inside or not (own := launched()):
        return lead()
    section = read_options(Findings(composed := config()), DistributedSection, "distributed")
    if section is None or section.processes == 1:
        return lead()
    _is_inside = True
    try:
        return _joined(own, section, composed, _digest(composed, words), lead, warn)
    finally:
        _is_inside = False


def folder_before_restart() -> Path | None:
    """Returns the run's folder, if `torchrun` has started this command before."""
    if not is_launched() or not (store := _launchers_store()).check([key := _folder_key()]):
        return None
    # Anyone can write to the store, so the folder must prove that it is this user's and command's.
    marker = Path(os.fsdecode(store.get(key)), _LAUNCH)
    with suppress(OSError):
        if marker.lstat().st_uid == os.getuid() and marker.read_bytes() == key.encode():
            return marker.parent
    return None


def note_folder(folder: Path) -> None:
    """Keeps the run's folder for after a restart. Only `torchrun`'s store lasts that long."""
    if is_launched() and (own := launched()) and own.job is None:
        write_text(folder / _LAUNCH, _folder_key())
        _launchers_store().set(_folder_key(), os.fsencode(folder.absolute()))  # type: ignore[arg-type]


def _joined(
    own: Launched,
    section: DistributedSection,
    config: Config,
    digest: str,
    lead: Callable[[], R],
    warn: Warn,
) -> R | Result:
    with distributed_imported():
        from shapewright.backend.collectives import connected
        from shapewright.backend.rendezvous import Member, Rendezvous
        from shapewright.backend.store import on_loopback

    _commands.append(digest)
    with ExitStack() as cleanup:
        member = Member(own.rank, own.size, own.local_rank)
        rendezvous = cleanup.enter_context(Rendezvous(_launchers_store(), member, section.timeout))
        with launched_as(own.size, own.local_size):
            restarted = folder_before_restart()  # before the leader can note a new folder
        digests = rendezvous.exchange(digest)
        if len(set(digests)) == 1:
            if own.is_on_one_node or (len(set(rendezvous.hosts)) == 1 and _meets_on_loopback(own)):
                cleanup.enter_context(on_loopback())
            cleanup.enter_context(_own_cores(own))
            cleanup.enter_context(connected(rendezvous))
            if own.rank:
                return follow(rendezvous, RunFolder(restarted).config() if restarted else config)
            with launched_as(own.size, own.local_size):
                result = lead()
            assert result is not None
            Followers.here().finish(result)
            return result
        other = next(rank for rank, each in enumerate(digests) if each != digests[0])
        message = f"process {other} has other arguments, or another config, than process 0"
        if own.job is None:
            raise Fault(PROCESS_FAILED(message, help="give every machine the same command"))
    warn(UNUSED(f"{message}, so each makes a run of its own", help="set `distributed.processes=1`"))
    return lead()


def _digest(config: Config, words: Sequence[object]) -> str:
    values = {key: value for key, value in config.resolved.values.items() if key != "logger"}
    return sha256(json.dumps([words, values], default=str).encode()).hexdigest()


def _folder_key() -> str:
    return f"folder/{_commands[-1]}/{_commands.count(_commands[-1])}"


def _own_cores(own: Launched) -> AbstractContextManager[None]:
    is_allotted = "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ
    return machine.sharing_cores(1 if is_allotted else own.local_size)


def _meets_on_loopback(own: Launched) -> bool:
    return own.address()[0].startswith("127.")


@cache
def _launchers_store() -> "Store":
    """It lasts as long as the process, so that a script can make one run after another."""
    from torch.distributed import PrefixStore

    from shapewright.backend.rendezvous import LEAST_TO_START
    from shapewright.backend.store import store_at

    own, listener = launched(), None
    assert own is not None
    host, port = own.address()
    if not own.rank and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        try:
            listener = socket.create_server((host if _meets_on_loopback(own) else "", port))
        except OSError as error:
            message = f"process 0 cannot listen on port {port}: {error.strerror}"
            raise Fault(PROCESS_FAILED(message, help="name a free one in `MASTER_PORT`")) from None
    return PrefixStore(f"shapewright/{own.job}", store_at(host, port, LEAST_TO_START, listener))
