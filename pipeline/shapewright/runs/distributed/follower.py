"""A follower of a distributed run: trains together with the leader, and writes no files.

The leader starts a local follower by running this module with `[RANK,SIZE,PORT,TIMEOUT]`.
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

from shapewright.component.frozen import Frozen
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.plan import Plan
from shapewright.runs.distributed.blueprint import Blueprint, for_own_command, from_parent
from shapewright.runs.distributed.launchers import LOOPBACK
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import distributed_imported
from shapewright.runs.locking import locked
from shapewright.runs.result import Result
from shapewright.runs.signals import DeferredSignals, Stopped
from shapewright.tracking import Sink

if TYPE_CHECKING:
    from shapewright.backend.rendezvous import Rendezvous
    from shapewright.learning.trainer import Trainer

Instruction = Literal["save", "continue", "end"]
"""What the leader tells the followers to do between two iterations."""
_HANG_SECONDS = 10
"""A leader that has not exited this long after a failure is taken to be hung."""


class IterationReport(Frozen):
    """What a follower sends to the leader after an iteration."""

    warnings: tuple[Diagnostic, ...]
    will_stop: bool


def follow(rendezvous: "Rendezvous", config: Config) -> Result:
    """Trains with the leader, if anything is left to train, and returns the leader's Result.

    `config` comes from this process's own command, and decides which code may be imported.
    """
    from shapewright.backend.collectives import receive

    try:
        rendezvous.exchange()
        if "blueprint" in (message := receive(0)):
            _train(rendezvous, for_own_command(message["blueprint"], config), message)
            rendezvous.exchange()
            message = receive(0)
        rendezvous.exchange()
    except KeyboardInterrupt as stop:
        raise (Stopped(signal.SIGTERM) if stop is rendezvous.failure else stop) from None
    folder, plan, metrics, wandb = message["result"]
    plan, metrics = Plan.model_validate_json(plan), tuple(json.loads(metrics))
    return Result(Path(folder), plan, metrics, wandb, rendezvous.member.rank)


def _train(rendezvous: "Rendezvous", blueprint: Blueprint, message: dict[str, Any]) -> None:
    from shapewright.backend.collectives import gathered

    warnings: list[Diagnostic] = []
    with (
        DeferredSignals() as signals,
        signals.refusing_exit(),
        _trainer(blueprint, message["states"], message.pop("saved"), warnings) as trainer,
    ):
        rendezvous.exchange()
        for _ in trainer.train(rendezvous.raise_if_failed):
            report = IterationReport(warnings=tuple(warnings), will_stop=signals.will_stop())
            gathered(report.model_dump_json())
            warnings.clear()
            if _next_instruction(trainer) == "end":
                return
        _next_instruction(trainer)  # the run was resumed with nothing left to train


def _next_instruction(trainer: "Trainer") -> Instruction:
    """Takes part in any checkpoints, and returns the first instruction that is not `save`."""
    from shapewright.backend.collectives import from_leader

    instruction: Instruction = "save"
    while (instruction := from_leader(instruction)) == "save":
        trainer.state_dict()
    return instruction


def _trainer(
    blueprint: Blueprint, states: Mapping[str, Any], saved: Any, warnings: list[Diagnostic]
) -> "Trainer":
    from shapewright.learning.trained import Trained
    from shapewright.learning.trainer import Trainer

    borrowed = {name: Trained(plan, states[name]) for name, plan in blueprint.borrowed.items()}
    plan, folder = blueprint.plan.per_process(), Path(blueprint.folder)
    scratch = folder if folder.is_dir() else None
    return Trainer(plan, Sink(), scratch, saved=saved, source_runs=borrowed, warn=warnings.append)


def _main(rank: int, size: int, port: int, timeout: float) -> int:
    """Runs a local follower. Prints an error only if the leader, which reports errors, is lost."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the leader too
    leader, blueprint = os.getppid(), None
    with distributed_imported():
        from shapewright.backend.collectives import connected, receive
        from shapewright.backend.rendezvous import STARTUP_SECONDS, Member, Rendezvous
        from shapewright.backend.store import on_loopback, store_at

    store = store_at(LOOPBACK, port, STARTUP_SECONDS, None)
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
                _kill_if_hung(leader, RunFolder(Path(blueprint.folder)), error)
        return 1
    return 0


def _kill_if_hung(leader: int, folder: RunFolder, error: BaseException) -> None:
    """Kills a leader that cannot exit, as when native code holds the GIL, and records the error."""
    if _is_orphaned_within(_HANG_SECONDS, leader):
        return
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # sent to this process when its parent dies
    os.kill(leader, signal.SIGKILL)
    _is_orphaned_within(_HANG_SECONDS, leader)
    with suppress(Fault), locked(folder.path):
        folder.write_failure(folder.outcome(), error)


def _is_orphaned_within(seconds: float, parent: int) -> bool:
    deadline = time.monotonic() + seconds
    while os.getppid() == parent and time.monotonic() < deadline:
        time.sleep(0.05)
    return os.getppid() != parent


if __name__ == "__main__":
    sys.exit(_main(*json.loads(sys.argv[1])))
