"""The life of a process other than the leader: it trains, and writes nothing.

`python -m shapewright.jobs.distributed.following [RANK,SIZE,PORT,TIMEOUT]` is a local one.
"""

import json
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shapewright.component import Frozen
from shapewright.diagnostics import Diagnostic
from shapewright.jobs.distributed.launchers import LOOPBACK
from shapewright.jobs.importing import distributed_imported
from shapewright.jobs.result import Result
from shapewright.jobs.signals import Signals, Stopped
from shapewright.plan import Plan
from shapewright.tracking import Sink

if TYPE_CHECKING:
    from shapewright.runtime.distributed.rendezvous import Rendezvous
    from shapewright.runtime.trainer import Trainer

Order = Literal["save", "go on", "end"]
"""What the leader says between two iterations."""


class News(Frozen):
    """What a process tells the leader after an iteration."""

    warnings: tuple[Diagnostic, ...]
    is_to_stop: bool


def follow(rendezvous: "Rendezvous") -> Result:
    """Trains with the leader, unless that has nothing left to train. Returns its Result."""
    from shapewright.runtime.distributed.collectives import receive

    try:
        rendezvous.exchange()
        if "plan" in (message := receive(0)):
            _train(rendezvous, message)
            rendezvous.exchange()
            message = receive(0)
        rendezvous.exchange()
    except KeyboardInterrupt as stop:
        raise (Stopped(signal.SIGTERM) if stop is rendezvous.failure else stop) from None
    folder, plan, metrics, wandb = message["result"]
    plan, metrics = Plan.model_validate_json(plan), tuple(json.loads(metrics))
    return Result(Path(folder), plan, metrics, wandb, rendezvous.member.rank)


def _train(rendezvous: "Rendezvous", run: dict[str, Any]) -> None:
    from shapewright.runtime.distributed.collectives import gathered

    warnings: list[Diagnostic] = []
    with (
        Signals() as signals,
        signals.refusing_exit(),
        _trainer(run, run.pop("saved"), warnings) as trainer,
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
    from shapewright.runtime.distributed.collectives import from_leader

    order: Order = "save"
    while (order := from_leader(order)) == "save":
        trainer.state_dict()
    return order


def _trainer(run: Mapping[str, Any], saved: Any, warnings: list[Diagnostic]) -> "Trainer":
    from shapewright.runtime.learning.trained import Trained
    from shapewright.runtime.trainer import Trainer

    sys.path += [each for each in run["modules"] if each not in sys.path]
    borrowed = {
        loan: Trained(Plan.model_validate_json(plan), state)
        for loan, (plan, state) in run["borrowed"].items()
    }
    plan, folder = Plan.model_validate_json(run["plan"]).per_process(), Path(run["folder"])
    scratch = folder if folder.is_dir() else None
    return Trainer(plan, Sink(), scratch, saved=saved, borrowed=borrowed, warn=warnings.append)


def _follow_here(rank: int, size: int, port: int, timeout: float) -> int:
    """The leader shows what goes wrong, unless it is the one that is lost."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the leader too
    with distributed_imported():
        from shapewright.runtime.distributed.collectives import connected, receive
        from shapewright.runtime.distributed.rendezvous import LEAST_TO_START, Member, Rendezvous
        from shapewright.runtime.distributed.store import on_loopback, store_at

    store = store_at(LOOPBACK, port, LEAST_TO_START, None)
    rendezvous = Rendezvous(store, Member(rank, size, rank), timeout)
    try:
        with on_loopback(), rendezvous, connected(rendezvous):
            rendezvous.exchange()
            _train(rendezvous, receive(0))
            rendezvous.exchange()
    except BaseException as error:
        if rendezvous.is_leader_lost and rank == 1:
            print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_follow_here(*json.loads(sys.argv[1])))
