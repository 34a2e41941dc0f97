"""The messages between rank 0 (the leader) and the other ranks (followers) of a distributed run."""

import json
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from shapewright.backend.collectives import alone, from_leader, gathered, receive, send
from shapewright.backend.rendezvous import Rendezvous
from shapewright.checker.resources import launched_as
from shapewright.component.frozen import Frozen
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.record import Warn
from shapewright.learning.learners import SourceRuns, Trained
from shapewright.learning.trainer import Trainer, saved_share
from shapewright.plan import Plan
from shapewright.runs.distributed.blueprint import Blueprint, digest_of, for_own_command
from shapewright.runs.result import Result
from shapewright.runs.signals import DeferredSignals, Stopped
from shapewright.tracking import Sink

Instruction = Literal["save", "continue", "end"]
"""What rank 0 tells the other ranks to do between two iterations."""


class IterationReport(Frozen):
    """What each other rank tells rank 0 after an iteration: warnings, and any signal to stop."""

    warnings: tuple[Diagnostic, ...]
    will_stop: bool


@dataclass(frozen=True)
class Followers:
    """Rank 0's connection to the other ranks, its followers. `follow` is the other end."""

    rendezvous: Rendezvous | None
    """The object through which the ranks synchronise. None if the run has only one process."""
    pipes: Sequence[IO[bytes]] = ()
    """The stdin of each rank that this process has started, for sending it the Plan's hash."""

    def __bool__(self) -> bool:
        return self.rendezvous is not None

    def start(
        self, plan: Plan, folder: Path, saved: Mapping[str, Any] | None, source_runs: SourceRuns
    ) -> Mapping[str, Any] | None:
        """Sends each rank the Plan and its part of checkpoint `saved`. Returns rank 0's part."""
        if not self.rendezvous:
            return saved
        self.rendezvous.exchange()
        size = self.rendezvous.member.size
        plans = {name: trained.plan for name, trained in source_runs.items()}
        # Not as JSON, which would turn the integer keys of an env's arguments into text.
        blueprint = Blueprint(plan=plan, source_runs=plans, folder=str(folder)).model_dump()
        for pipe in self.pipes:
            with suppress(BrokenPipeError), pipe:  # `send` reports a follower that has died
                pipe.write(digest_of(blueprint))
        states = {name: trained.state for name, trained in source_runs.items()}
        run = {"blueprint": blueprint, "states": states}
        for rank in range(1, size):
            send(run | {"saved": saved and saved_share(saved, rank, size)}, rank)
        return saved and saved_share(saved, 0, size)

    def barrier(self) -> None:
        """Waits until all ranks get here, without the time limit that an iteration has."""
        if self.rendezvous:
            self.rendezvous.exchange()

    def raise_if_failed(self) -> None:
        if self.rendezvous:
            self.rendezvous.raise_if_failed()

    def gather_reports(self, warn: Warn) -> bool:
        """Gives the other ranks' warnings to `warn`. Returns whether any got a signal to stop."""
        reports = [IterationReport.model_validate_json(text) for text in gathered("")[1:]]
        for report in reports:
            for warning in report.warnings:
                warn(warning)
        return any(report.will_stop for report in reports)

    def broadcast(self, instruction: Instruction) -> None:
        from_leader(instruction)

    @contextmanager
    def detached(self) -> Iterator[None]:
        """Acts as a single process in the block, so that a callback can evaluate or train."""
        with alone(), launched_as(1, 1):
            yield

    def finish(self, result: Result) -> None:
        """Sends the run's Result to the other ranks, so that all ranks return the same one."""
        self.barrier()
        plan, metrics = result.plan.model_dump_json(), json.dumps(result.metrics)
        from_leader({"result": (str(result.folder), plan, metrics, result.wandb)})
        self.barrier()


def follow(rendezvous: Rendezvous, config: Config) -> Result:
    """Runs a rank other than 0 under `torchrun` or Slurm: trains, and returns rank 0's Result.

    `config` comes from this process's own command, and decides which code may be imported.
    """
    try:
        rendezvous.exchange()
        if "blueprint" in (message := receive(0)):
            blueprint = for_own_command(message["blueprint"], config)
            with DeferredSignals() as signals:
                train_along(rendezvous, blueprint, message, signals)
            rendezvous.exchange()
            message = receive(0)
        rendezvous.exchange()
    except KeyboardInterrupt as stop:
        raise (Stopped(signal.SIGTERM) if stop is rendezvous.failure else stop) from None
    folder, plan, metrics, wandb = message["result"]
    plan, metrics = Plan.model_validate_json(plan), tuple(json.loads(metrics))
    return Result(Path(folder), plan, metrics, wandb, rendezvous.member.rank)


def train_along(
    rendezvous: Rendezvous, blueprint: Blueprint, message: dict[str, Any], signals: DeferredSignals
) -> None:
    """Trains in a rank other than 0 until told to end. `message` holds the weights to load."""
    warnings: list[Diagnostic] = []
    with signals.refusing_exit(), ExitStack() as cleanup:
        states, plan, folder = message["states"], blueprint.plan.per_process(), blueprint.folder
        runs = {
            name: Trained(source, states[name]) for name, source in blueprint.source_runs.items()
        }
        scratch = Path(folder) if Path(folder).is_dir() else None
        build = partial(Trainer, plan, Sink(), scratch, source_runs=runs, warn=warnings.append)
        trainer = cleanup.enter_context(build(saved=message.pop("saved")))
        rendezvous.exchange()
        for _ in trainer.train(rendezvous.raise_if_failed):
            report = IterationReport(warnings=tuple(warnings), will_stop=signals.will_stop())
            gathered(report.model_dump_json())
            warnings.clear()
            if _next_instruction(trainer) == "end":
                return
        _next_instruction(trainer)  # the run was resumed with nothing left to train


def _next_instruction(trainer: Trainer) -> Instruction:
    """Waits until rank 0 says `continue` or `end`, sending our state for any checkpoint first."""
    instruction: Instruction = "save"
    while (instruction := from_leader(instruction)) == "save":
        trainer.state_dict()
    return instruction
