"""The rules for a run of several processes, which share its envs and its samples evenly."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import gcd, prod
from typing import NamedTuple

from shapewright.checker.counts import UNEVEN, UNUSED, Counts
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_options
from shapewright.checker.sections import MOST_PROCESSES, DistributedSection
from shapewright.diagnostics import Size, listing
from shapewright.plan import DistributedPlan

_PROCESSES = "distributed.processes"


class _Launch(NamedTuple):
    processes: int
    on_a_machine: int


_launch: ContextVar[_Launch | None] = ContextVar("launch", default=None)


@contextmanager
def launched_as(processes: int, on_a_machine: int) -> Iterator[None]:
    """In the block, a run has the processes that a launcher starts, unless it is to be alone."""
    token = _launch.set(_Launch(processes, on_a_machine) if processes > 1 else None)
    try:
        yield
    finally:
        _launch.reset(token)


def is_launched() -> bool:
    return _launch.get() is not None


def on_one_machine(plan: DistributedPlan) -> int:
    """Returns how many of the run's processes share one machine's memory."""
    launch = _launch.get()
    return launch.on_a_machine if launch and plan.processes > 1 else plan.processes


def check_distributed(findings: Findings, counts: Counts, *, has_envs: bool) -> DistributedPlan:
    section = read_options(findings, DistributedSection, "distributed") or DistributedSection()
    processes, launch = section.processes or 1, _launch.get()
    if launch and section.processes != 1:
        processes = launch.processes
        if section.processes not in (None, processes):
            message = f"the launcher starts {processes} processes, and its number holds"
            findings.add(UNUSED(message, _PROCESSES, help="leave it out"))
    keys = [_PROCESSES] if section.processes == processes else []
    samples, *slices = counts.sampling.rows
    length = prod(axis.size for axis in slices)
    shared = [("collector.num_envs", counts.envs.size, 1, "envs")] * has_envs
    shared += [("buffer.batch_size", samples.size, length, "slices" if slices else "rows")]
    whole = gcd(*(count for _, count, *_ in shared))
    for key, count, unit, what in shared:
        if count % processes:
            step = processes * unit
            below = count * unit // step * step
            fix = (
                f"use {_nearest_divisors(whole, processes)} processes or, in a new run, "
                f"set `{key}` to {listing(filter(None, (below, below + step)), 'or')}"
            )
            message = f"{count} {what} do not divide among {processes} processes"
            sizes = [Size(f"{count} {what}", key)]
            findings.add(UNEVEN(message, key, *keys, sizes=sizes, help=fix))
    return DistributedPlan(processes=processes, timeout=section.timeout)


def _nearest_divisors(whole: int, processes: int) -> str:
    """Lists the next fewer and the next more processes among which `whole` divides."""
    fewer, more = range(processes, 0, -1), range(processes, MOST_PROCESSES + 1)
    found = (next((n for n in each if not whole % n), None) for each in (fewer, more))
    return listing(filter(None, found), "or")
