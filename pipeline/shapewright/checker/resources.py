"""Checks that a run divides among its processes, and fits in their machine's memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from math import gcd, inf, prod
from typing import Any, NamedTuple

from shapewright import machine
from shapewright.checker.counts import UNEVEN, Counts, nearest_multiples
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import UNUSED, Findings
from shapewright.checker.reading import read_or_default
from shapewright.checker.sections import MOST_PROCESSES, DistributedSection
from shapewright.diagnostics import Code, Size, listing
from shapewright.diagnostics.wording import in_bytes
from shapewright.plan import DistributedPlan, Plan

TOO_BIG = Code(
    "S404",
    "the buffer or the self-play pool does not fit in this machine's memory",
    "`check` only warns, since the run may be meant for another machine. `run` refuses. A "
    "cluster sweep is checked against `hydra.launcher.mem_gb`, if set, and again in each job. "
    "`check` estimates a pool's size from the built-in models' layers, and the run measures it.",
    "warning",
)

_CAPACITY, _FRAMES, _POOL = "buffer.capacity", "collector.frames_per_batch", "self_play.pool"
_PROCESSES = "distributed.processes"
_BYTES_PER_WEIGHT = 4


class _Launch(NamedTuple):
    processes: int
    per_machine: int


_launch: ContextVar[_Launch | None] = ContextVar("launch", default=None)
_job_bytes: ContextVar[float | None] = ContextVar("job_bytes", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def launched_as(processes: int, per_machine: int) -> AbstractContextManager[None]:
    """Makes checks in the block assume the processes that `torchrun` or Slurm has started."""
    return _setting(_launch, _Launch(processes, per_machine) if processes > 1 else None)


def on_another_machine(gib: float | None) -> AbstractContextManager[None]:
    """Makes checks in the block assume `gib` GiB of memory, as in a cluster job. None: no limit."""
    return _setting(_job_bytes, gib * 2**30 if gib else inf)


def is_launched() -> bool:
    return _launch.get() is not None


def check_distributed(
    findings: Findings, experiment: Experiment, counts: Counts
) -> DistributedPlan:
    section = read_or_default(findings, DistributedSection, "distributed")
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
    if experiment.adapter:
        shared.insert(0, ("collector.num_envs", experiment.envs.size, 1, "envs"))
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
    fewer, more = range(processes, 0, -1), range(processes, MOST_PROCESSES + 1)
    divisors = (next((n for n in side if not count % n), None) for side in (fewer, more))
    return listing(filter(None, divisors), "or")


def check_memory(findings: Findings, plan: Plan, *, is_on_disk: bool) -> None:
    """Warns if the buffer, a batch and the self-play pool would not fit in the machine's RAM."""
    memory, is_on_gpu = _job_bytes.get() or machine.memory(), plan.device.startswith("cuda")
    if not memory or (is_on_gpu and plan.env and plan.env.follows_device):
        return
    owner = "`hydra.launcher.mem_gb` gives a job" if _job_bytes.get() else "this machine has"
    limit = f"{owner} {in_bytes(memory)}"
    share, processes = plan.per_process(), plan.distributed.processes
    if processes > 1 and (launch := _launch.get()):
        processes = launch.per_machine  # only these share this machine's memory
    buffer = 0 if is_on_disk else processes * share.buffer_bytes
    batch_specs = () if plan.dataset else share.specs("collector").values()
    batch = processes * sum(spec.bytes for spec in batch_specs)
    if buffer + batch > memory:
        message = f"the buffer needs {in_bytes(buffer)} and a batch {in_bytes(batch)}, but {limit}"
        fix = f"lower `{_CAPACITY}` or `{_FRAMES}`, or use `buffer.storage: disk`"
        findings.add(TOO_BIG(message, _CAPACITY, _FRAMES, help=fix))
    elif plan.self_play and not is_on_gpu:
        snapshot = processes * _snapshot_bytes(plan, plan.self_play.groups)
        room, pool, taken = memory - buffer - batch, plan.self_play.pool, plan.most_snapshots
        if taken * snapshot > room:
            message = (
                f"a pool of {taken} snapshots needs at least {in_bytes(taken * snapshot)} beside "
                f"{in_bytes(buffer + batch)} for the buffer and a batch, but {limit}"
            )
            findings.add(TOO_BIG(message, _POOL, help=f"lower `{_POOL}`, or use a smaller model"))
        elif pool * snapshot > room:
            message = (
                f"a full pool would need at least {in_bytes(pool * snapshot)}, and {limit}; "
                f"it fits only because the run ends after {taken} snapshots"
            )
            findings.add(UNUSED(message, _POOL, help=f"set `{_POOL}` to {taken}"))


def _snapshot_bytes(plan: Plan, groups: tuple[str, ...]) -> int:
    """Returns a lower bound on the bytes of one self-play snapshot of these groups' networks."""
    agents, weights = plan.group_sizes, 0
    for group in groups:
        learning = plan.learning[group]
        policies = 1 if learning.recipe.get("share_parameters", True) else agents[group]
        for network in learning.networks.values():
            weights += network.weights * (policies if network.role == "policy" else 1)
    return weights * _BYTES_PER_WEIGHT
