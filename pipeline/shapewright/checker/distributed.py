"""Checks that the envs and the samples of a distributed run divide among its processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import gcd, prod
from typing import NamedTuple

from shapewright.checker.counts import UNEVEN, UNUSED, Counts, nearest_multiples
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_options
from shapewright.checker.sections import MOST_PROCESSES, DistributedSection
from shapewright.diagnostics import Size, listing
from shapewright.plan import DistributedPlan

_PROCESSES = "distributed.processes"


class _Launch(NamedTuple):
    processes: int
    per_machine: int


_launch: ContextVar[_Launch | None] = ContextVar("launch", default=None)


@contextmanager
def launched_as(processes: int, per_machine: int) -> Iterator[None]:
    """Makes checks in the block use a launcher's process count, unless the config sets 1."""
    token = _launch.set(_Launch(processes, per_machine) if processes > 1 else None)
    try:
        yield
    finally:
        _launch.reset(token)


def is_launched() -> bool:
    return _launch.get() is not None


def on_one_machine(plan: DistributedPlan) -> int:
    """Returns how many of the run's processes share one machine's memory."""
    launch = _launch.get()
    return launch.per_machine if launch and plan.processes > 1 else plan.processes


def check_distributed(findings: Findings, counts: Counts, *, has_envs: bool) -> DistributedPlan:
    section = read_options(findings, DistributedSection, "distributed") or DistributedSection()
    processes, launch = section.processes or 1, _launch.get()
    if launch and section.processes != 1:
        processes = launch.processes
        if section.processes not in (None, processes):
            message = f"the launcher starts {processes} processes, which overrides this setting"
            findings.add(UNUSED(message, _PROCESSES, help="leave it out"))
    keys = [_PROCESSES] if section.processes == processes else []
    samples, *slices = counts.sampling.rows
    length = prod(axis.size for axis in slices)
    shared = [("buffer.batch_size", samples.size, length, "slices" if slices else "rows")]
    if has_envs:
        shared.insert(0, ("collector.num_envs", counts.envs.size, 1, "envs"))
    common = gcd(*(count for _, count, *_ in shared))
    for key, count, unit, noun in shared:
        if count % processes:
            fix = (
                f"use {_nearest_divisors(common, processes)} processes or, in a new run, "
                f"set `{key}` to {nearest_multiples(count * unit, processes * unit)}"
            )
            message = f"{count} {noun} do not divide among {processes} processes"
            sizes = [Size(f"{count} {noun}", key)]
            findings.add(UNEVEN(message, key, *keys, sizes=sizes, help=fix))
    return DistributedPlan(processes=processes, timeout=section.timeout)


def _nearest_divisors(count: int, processes: int) -> str:
    """Lists the divisors of `count` just below and above `processes`."""
    fewer, more = range(processes, 0, -1), range(processes, MOST_PROCESSES + 1)
    divisors = (next((n for n in side if not count % n), None) for side in (fewer, more))
    return listing(filter(None, divisors), "or")
