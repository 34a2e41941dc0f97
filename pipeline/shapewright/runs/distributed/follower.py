"""The life of a process other than the leader: it trains, and writes nothing.

`python -m shapewright.runs.distributed.follower [RANK,SIZE,PORT,TIMEOUT]` is a local one.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shapewright.component import Frozen
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.plan import Plan
from shapewright.runs.distributed.blueprint import Blueprint, for_own_command, from_parent
from shapewright.runs.distributed.launchers import LOOPBACK
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import distributed_imported
from shapewright.runs.locking import locked
from shapewright.runs.result import Result
from shapewright.runs.signals import Signals, Stopped
from shapewright.tracking import Sink

if TYPE_CHECKING:
    from shapewright.backend.rendezvous import Rendezvous
    from shapewright.learning.trainer import Trainer

Order = Literal["save", "go on", "end"]
"""What the leader says between two iterations."""
_FROZEN_AFTER = 10
"""A leader whose threads still run ends its followers within this many seconds of a failure."""


class News(Frozen):
    """What a process tells the leader after an iteration."""

    warnings: tuple[Diagnostic, ...]
    is_to_stop: bool


def follow(rendezvous: "Rendezvous", config: Config) -> Result:
    """Trains with the leader, unless that has nothing left to train. Returns its Result.

    `config` is that of this process's own command, and decides which code may be imported.
    """
    from shapewright.backend.collectives import receive

    try:
        rendezvous.exchange()
        if "blueprint" in (message := receive(0)):
            blueprint = for_own_command(message["blueprint"], config)
            _train(rendezvous, blueprint, message)
            rendezvous.exchange()
            message = receive(0)
        rendezvous.exchange()
    except KeyboardInterrupt as stop:
        raise (Stopped(signal.SIGTERM) if stop is rendezvous.failure else stop) from None
    folder, plan, metrics, wandb = message["result"]
    plan, metrics = Plan.model_validate_json(plan), tuple(json.loads(metrics))
    return Result(Path(folder), plan, metrics, wandb, rendezvous.member.rank)


def _train(rendezvous: "Rendezvous", blueprint: Blueprint, run: dict[str, Any]) -> None:
    from shapewright.backend.collectives import gathered

    warnings: list[Diagnostic] = []
    with (
        Signals() as signals,
        signals.refusing_exit(),
        _trainer(blueprint, run["states"], run.pop("saved"), warnings) as trainer,
    ):
        rendezvous.exchange()
        for _ in trainer.train(rendezvous.require_whole):
            news = News(warnings=tuple(warnings), is_to_stop=signals.is_to_stop())
            gathered(news.model_dump_json())
            warnings.clear()
            if _after_saves(trainer) == "end":
                return
        _after_saves(trainer)  # the run was resumed with nothing left to train


def _after_saves(trainer: "Trainer") -> Order:
    """Takes part in any checkpoints, and returns the leader's next order."""
    from shapewright.backend.collectives import from_leader

    order: Order = "save"
    while (order := from_leader(order)) == "save":
        trainer.state_dict()
    return order


def _trainer(
    blueprint: Blueprint, states: Mapping[str, Any], saved: Any, warnings: list[Diagnostic]
) -> "Trainer":
    from shapewright.learning.trained import Trained
    from shapewright.learning.trainer import Trainer

    borrowed = {loan: Trained(plan, states[loan]) for loan, plan in blueprint.borrowed.items()}
    plan, folder = blueprint.plan.per_process(), Path(blueprint.folder)
    scratch = folder if folder.is_dir() else None
    return Trainer(plan, Sink(), scratch, saved=saved, borrowed=borrowed, warn=warnings.append)


def _follow_here(rank: int, size: int, port: int, timeout: float) -> int:
    """The leader shows what goes wrong, unless it is the one that is lost."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the leader too
    leader, blueprint = os.getppid(), None
    with distributed_imported():
        from shapewright.backend.collectives import connected, receive
        from shapewright.backend.rendezvous import LEAST_TO_START, Member, Rendezvous
        from shapewright.backend.store import on_loopback, store_at

    store = store_at(LOOPBACK, port, LEAST_TO_START, None)
    rendezvous = Rendezvous(store, Member(rank, size, rank), timeout)
    try:
        with on_loopback(), rendezvous, connected(rendezvous):
            rendezvous.exchange()
            message = receive(0)
            blueprint = from_parent(message["blueprint"])
            _train(rendezvous, blueprint, message)
            rendezvous.exchange()
    except BaseException as error:
        if rendezvous.is_leader_lost and rank == 1:
            print(error, file=sys.stderr, flush=True)
            if blueprint:
                _end_if_frozen(leader, RunFolder(Path(blueprint.folder)), error)
        return 1
    return 0


def _end_if_frozen(leader: int, folder: RunFolder, error: BaseException) -> None:
    """Kills a leader that cannot end itself, as when native code holds the GIL, and notes why."""
    from shapewright.runs.job import note_end

    if _is_orphaned_within(_FROZEN_AFTER, leader):
        return
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which a tethered orphan gets
    os.kill(leader, signal.SIGKILL)
    _is_orphaned_within(_FROZEN_AFTER, leader)
    with suppress(Fault), locked(folder.path):
        note_end(folder, folder.outcome(), error)


def _is_orphaned_within(seconds: float, parent: int) -> bool:
    deadline = time.monotonic() + seconds
    while os.getppid() == parent and time.monotonic() < deadline:
        time.sleep(0.05)
    return os.getppid() != parent


if __name__ == "__main__":
    sys.exit(_follow_here(*json.loads(sys.argv[1])))
