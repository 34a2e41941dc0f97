"""What process 0 tells the others, which it starts itself unless a launcher has."""

import json
import re
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from shapewright import machine
from shapewright.checker.distributed import is_launched, launched_as
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan
from shapewright.runs.child_processes import tethered
from shapewright.runs.distributed import follower
from shapewright.runs.distributed.blueprint import Blueprint, digest_of
from shapewright.runs.distributed.follower import News, Order
from shapewright.runs.distributed.launchers import LOOPBACK
from shapewright.runs.importing import runtime_imported
from shapewright.runs.result import Result

if TYPE_CHECKING:
    from shapewright.backend.rendezvous import Rendezvous
    from shapewright.learning.trained import Borrowed

_TO_EXIT = 10


@dataclass(frozen=True)
class Followers:
    """The other processes of a run. `follower.follow` is their side of each method."""

    rendezvous: "Rendezvous | None"
    """None if there are none."""
    pipes: Sequence[IO[bytes]] = ()
    """The stdin of each follower that this process has started."""

    @classmethod
    def here(cls) -> Self:
        from shapewright.backend.collectives import current_rendezvous

        return cls(current_rendezvous())

    def __bool__(self) -> bool:
        return self.rendezvous is not None

    def start(
        self, plan: Plan, folder: Path, saved: Mapping[str, Any] | None, borrowed: "Borrowed"
    ) -> Mapping[str, Any] | None:
        """Has them build their trainers. Returns the leader's own share of what is `saved`."""
        from shapewright.backend.collectives import send
        from shapewright.learning.trainer import saved_share

        if not self.rendezvous:
            return saved
        self.rendezvous.exchange()
        size = self.rendezvous.member.size
        plans = {loan: trained.plan for loan, trained in borrowed.items()}
        # Not as JSON, which would turn the integer keys of an env's arguments into text.
        blueprint = Blueprint(plan=plan, borrowed=plans, folder=str(folder)).model_dump()
        for pipe in self.pipes:
            with suppress(BrokenPipeError), pipe:  # `send` reports a follower that has died
                pipe.write(digest_of(blueprint))
        states = {loan: trained.state for loan, trained in borrowed.items()}
        run = {"blueprint": blueprint, "states": states}
        for rank in range(1, size):
            send(run | {"saved": saved and saved_share(saved, rank, size)}, rank)
        return saved and saved_share(saved, 0, size)

    def if_leader_hangs(self, note_failure: Callable[[BaseException], None]) -> None:
        """Sets what records the failure, if this process has to be ended from another thread."""
        if self.rendezvous:
            self.rendezvous.note_failure = note_failure

    def meet(self) -> None:
        """Waits until all have built their trainers, which may take longer than an iteration."""
        if self.rendezvous:
            self.rendezvous.exchange()

    def require_all(self) -> None:
        """Raises if one of them is known to have failed."""
        if self.rendezvous:
            self.rendezvous.require_whole()

    def hear(self, warn: Warn) -> bool:
        """After an iteration: passes on their warnings, and returns whether one is told to stop."""
        from shapewright.backend.collectives import gathered

        news = [News.model_validate_json(each) for each in gathered("")[1:]]
        for warning in (each for own in news for each in own.warnings):
            warn(warning)
        return any(own.is_to_stop for own in news)

    def tell(self, order: Order) -> None:
        from shapewright.backend.collectives import from_leader

        from_leader(order)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A block for the user's callback, which may evaluate or train on its own."""
        from shapewright.backend.collectives import alone

        with alone(), launched_as(1, 1):
            yield

    def finish(self, result: Result) -> None:
        """Has them return the run's Result."""
        from shapewright.backend.collectives import from_leader

        self.meet()
        plan, metrics = result.plan.model_dump_json(), json.dumps(result.metrics)
        from_leader({"result": (str(result.folder), plan, metrics, result.wandb)})
        self.meet()


def followers_of(plan: Plan) -> AbstractContextManager[Followers]:
    """A block with a run's other processes: none, a launcher's, or new ones on this machine."""
    if plan.distributed.processes == 1:
        return nullcontext(Followers(None))
    return nullcontext(Followers.here()) if is_launched() else _local_followers(plan)


@contextmanager
def _local_followers(plan: Plan) -> Iterator[Followers]:
    if found := re.search(r'"target":"(__main__[.:][^"]*)', plan.model_dump_json()):
        message = f"`{found[1]}` is in your script, which the other processes do not run"
        raise Fault(CANNOT_BUILD(message, "distributed.processes", help="move it into a module"))
    size, timeout = plan.distributed.processes, plan.distributed.timeout
    with ExitStack() as cleanup:
        cleanup.enter_context(machine.sharing_cores(size))
        listener = cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
        port, children = listener.getsockname()[1], {}
        for rank in range(1, size):
            command = tethered(follower.__name__, json.dumps([rank, size, port, timeout]))
            children[rank] = subprocess.Popen(
                command, env=machine.for_child(), stdin=subprocess.PIPE
            )
            cleanup.callback(_end, children[rank])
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
                child.wait(_TO_EXIT)


def _end(child: "subprocess.Popen[bytes]") -> None:
    with child:  # which closes its pipe and waits for it
        child.kill()
