"""The leader (rank 0) of a distributed run: starts the followers and sends them instructions."""

import json
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from shapewright import machine
from shapewright.checker.resources import is_launched, launched_as
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan
from shapewright.runs.child_processes import tethered
from shapewright.runs.distributed import follower
from shapewright.runs.distributed.blueprint import Blueprint, digest_of
from shapewright.runs.distributed.follower import Instruction, IterationReport
from shapewright.runs.distributed.launchers import LOOPBACK
from shapewright.runs.importing import runtime_imported
from shapewright.runs.result import Result
from shapewright.usercode.discovery import named_code

if TYPE_CHECKING:
    from shapewright.backend.rendezvous import Rendezvous
    from shapewright.learning.trained import SourceRuns

_EXIT_SECONDS = 10


@dataclass(frozen=True)
class Followers:
    """The leader's connection to the other processes. `follower.follow` is the other end."""

    rendezvous: "Rendezvous | None"
    """None if the run has only one process."""
    pipes: Sequence[IO[bytes]] = ()
    """The stdin of each follower that this process has started."""

    def __bool__(self) -> bool:
        return self.rendezvous is not None

    def start(
        self, plan: Plan, folder: Path, saved: Mapping[str, Any] | None, borrowed: "SourceRuns"
    ) -> Mapping[str, Any] | None:
        """Makes the followers build their Trainers. Returns the leader's share of `saved`."""
        from shapewright.backend.collectives import send
        from shapewright.learning.trainer import saved_share

        if not self.rendezvous:
            return saved
        self.rendezvous.exchange()
        size = self.rendezvous.member.size
        plans = {name: trained.plan for name, trained in borrowed.items()}
        # Not as JSON, which would turn the integer keys of an env's arguments into text.
        blueprint = Blueprint(plan=plan, borrowed=plans, folder=str(folder)).model_dump()
        for pipe in self.pipes:
            with suppress(BrokenPipeError), pipe:  # `send` reports a follower that has died
                pipe.write(digest_of(blueprint))
        states = {name: trained.state for name, trained in borrowed.items()}
        run = {"blueprint": blueprint, "states": states}
        for rank in range(1, size):
            send(run | {"saved": saved and saved_share(saved, rank, size)}, rank)
        return saved and saved_share(saved, 0, size)

    def barrier(self) -> None:
        """Waits for all followers, even if they take longer than an iteration may."""
        if self.rendezvous:
            self.rendezvous.exchange()

    def raise_if_failed(self) -> None:
        if self.rendezvous:
            self.rendezvous.raise_if_failed()

    def gather_reports(self, warn: Warn) -> bool:
        """Passes on the followers' warnings. Returns whether any follower was told to stop."""
        from shapewright.backend.collectives import gathered

        reports = [IterationReport.model_validate_json(text) for text in gathered("")[1:]]
        for report in reports:
            for warning in report.warnings:
                warn(warning)
        return any(report.will_stop for report in reports)

    def broadcast(self, instruction: Instruction) -> None:
        from shapewright.backend.collectives import from_leader

        from_leader(instruction)

    @contextmanager
    def detached(self) -> Iterator[None]:
        """Acts as a single process in the block, so that a callback can evaluate or train."""
        from shapewright.backend.collectives import alone

        with alone(), launched_as(1, 1):
            yield

    def finish(self, result: Result) -> None:
        """Sends the run's Result to the followers, which return it too."""
        from shapewright.backend.collectives import from_leader

        self.barrier()
        plan, metrics = result.plan.model_dump_json(), json.dumps(result.metrics)
        from_leader({"result": (str(result.folder), plan, metrics, result.wandb)})
        self.barrier()


def followers_of(plan: Plan) -> AbstractContextManager[Followers]:
    """Provides a run's other processes: none, a launcher's, or new ones on this machine."""
    if plan.distributed.processes == 1:
        return nullcontext(Followers(None))
    if not is_launched():
        return _local_followers(plan)
    from shapewright.backend.collectives import current_rendezvous

    return nullcontext(Followers(current_rendezvous()))


@contextmanager
def _local_followers(plan: Plan) -> Iterator[Followers]:
    for key, target in named_code(plan.model_dump(mode="json")):
        if key.endswith(".target") and target.startswith(("__main__.", "__main__:")):
            message = f"`{target}` is in your script, which the other processes do not run"
            fix = "move it into a module"
            raise Fault(CANNOT_BUILD(message, "distributed.processes", help=fix))
    size, timeout = plan.distributed.processes, plan.distributed.timeout
    with ExitStack() as cleanup:
        cleanup.enter_context(machine.sharing_cores(size))
        listener = cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
        port, children = listener.getsockname()[1], {}
        for rank in range(1, size):
            command = tethered(follower.__name__, json.dumps([rank, size, port, timeout]))
            children[rank] = subprocess.Popen(
                command, env=machine.child_environment(), stdin=subprocess.PIPE
            )
            cleanup.callback(_kill, children[rank])
        with runtime_imported():
            from shapewright.backend.collectives import connected
            from shapewright.backend.rendezvous import Member, Rendezvous
            from shapewright.backend.store import on_loopback, store_at

        store, member = store_at(LOOPBACK, port, timeout, listener), Member(0, size, 0)
        cleanup.enter_context(on_loopback())
        rendezvous = cleanup.enter_context(Rendezvous(store, member, timeout, children))
        cleanup.enter_context(connected(rendezvous))
        yield Followers(rendezvous, [child.stdin for child in children.values() if child.stdin])
        rendezvous.exchange()
        for child in children.values():
            with suppress(subprocess.TimeoutExpired):
                child.wait(_EXIT_SECONDS)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    with child:  # which closes its pipe and waits for it
        child.kill()
