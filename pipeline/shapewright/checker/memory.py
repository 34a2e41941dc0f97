"""Checks that a run's buffer, batch and self-play pool fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

from shapewright import machine
from shapewright.checker.counts import TOO_BIG, UNUSED
from shapewright.checker.distributed import on_one_machine
from shapewright.checker.findings import Findings
from shapewright.diagnostics.wording import in_bytes
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes

_CAPACITY, _FRAMES, _POOL = "buffer.capacity", "collector.frames_per_batch", "self_play.pool"
_BYTES_PER_WEIGHT = 4
_job_bytes: ContextVar[float | None] = ContextVar("job_bytes", default=None)


@contextmanager
def on_another_machine(gib: float | None) -> Iterator[None]:
    """Makes checks in the block use a cluster job's memory limit. None means no limit."""
    token = _job_bytes.set(gib * 2**30 if gib else inf)
    try:
        yield
    finally:
        _job_bytes.reset(token)


def check_memory(findings: Findings, plan: Plan, *, is_on_disk: bool) -> None:
    """Checks host memory only, since the GPU's memory is not known until the run starts."""
    memory, is_on_gpu = _job_bytes.get() or machine.memory(), plan.device.startswith("cuda")
    if not memory or (is_on_gpu and plan.env and plan.env.follows_device):
        return
    owner = "`hydra.launcher.mem_gb` gives a job" if _job_bytes.get() else "this machine has"
    limit = f"{owner} {in_bytes(memory)}"
    share, processes = plan.per_process(), on_one_machine(plan.distributed)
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
    """Returns a lower bound on a snapshot's size, without target networks and user modules."""
    agents, weights = agent_axes(plan.specs("env")), 0
    for group in groups:
        learning = plan.learning[group]
        policies = 1 if learning.recipe.get("share_parameters", True) else agents[group].size
        for network in learning.networks.values():
            weights += network.weights * (policies if network.role == "policy" else 1)
    return weights * _BYTES_PER_WEIGHT
