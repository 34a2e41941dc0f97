"""The arithmetic of frames and rows, between the collector and the buffer."""

from dataclasses import dataclass
from math import prod

from shapewright.checker.dataset_rules import DatasetSummary
from shapewright.checker.findings import Findings
from shapewright.checker.sections import BufferSection, CollectorSection, DatasetSection
from shapewright.component import EnvAdapter
from shapewright.diagnostics import Code, Size, listing
from shapewright.shapes import BATCH, ENV, TIME, Axis
from shapewright.shapes.batches import Sampling

UNEVEN = Code(
    "S401",
    "a count does not divide",
    "Every env takes the same number of steps in a batch. TorchRL would round the batch up "
    "without a word, and every count of frames would then be off. Likewise, `batch_size` rows "
    "must make whole slices, and a run's processes share its envs and its samples evenly.",
)
TOO_SMALL = Code(
    "S402",
    "the buffer, the batch or the run is too small",
    "The buffer must hold a whole batch, and a sample must not have more rows than there are to "
    "draw from. `capacity` counts frames. `batch_size` counts rows of the layout. A slice or an "
    "n-step window must fit in the steps that are held, and the warm-up must end before the run.",
)
UNUSED = Code(
    "S403",
    "a setting has no effect",
    "An on-policy algorithm learns from the newest batch only, so more capacity is wasted memory. "
    "A worker needs an env of its own, and a library that steps its envs as a batch needs none.",
    "warning",
)
TOO_BIG = Code(
    "S404",
    "the buffer or the self-play pool does not fit in this machine's memory",
    "`check` only warns, since the run may be meant for another machine. `run` refuses. A "
    "sweep on a cluster is judged by `hydra.launcher.mem_gb` if that is set, and in each job. "
    "`check` estimates a pool from the built-in models' layers, and the run measures it.",
    "warning",
)

_ENVS, _FRAMES = "collector.num_envs", "collector.frames_per_batch"
_CAPACITY, _BATCH_SIZE = "buffer.capacity", "buffer.batch_size"
_SLICE = "buffer.slice_len"
_DEFAULT_BATCH_SIZE, _DEFAULT_SLICE, _DEFAULT_CAPACITY = 256, 16, 100_000


@dataclass(frozen=True)
class Counts:
    """The batch axes of the stages."""

    envs: Axis
    steps: Axis
    """The `time` of one collected batch."""
    held: Axis
    """The `time` of the buffer."""
    held_envs: int
    """The `env` of the buffer. A dataset's episodes lie end to end, as if of one env."""
    sampling: Sampling
    frames: int
    """Those of an iteration."""
    iterations: int
    updates: int = 0
    """Offline, those of an iteration."""


def check_counts(
    findings: Findings,
    collector: CollectorSection,
    buffer: BufferSection,
    roster: dict[str, Axis],
    *,
    on_policy: bool,
    is_recurrent: bool,
) -> Counts:
    envs, frames = collector.num_envs, collector.frames_per_batch
    frames_size = Size(f"{frames} frames a batch", _FRAMES)
    if frames % envs:
        below = frames - frames % envs
        findings.add(
            UNEVEN(
                f"{frames} frames a batch do not divide among {envs} envs",
                _FRAMES,
                _ENVS,
                sizes=[frames_size, Size(f"env={envs}", _ENVS)],
                help=f"set `{_FRAMES}` to {listing(filter(None, (below, below + envs)), 'or')}",
            )
        )

    replayed = max(frames, min(collector.total_frames, _DEFAULT_CAPACITY))
    capacity = buffer.capacity or (frames if on_policy else replayed)
    fix = f"set `{_CAPACITY}` to {frames}, or leave it out"
    if capacity < frames:
        message = f"a capacity of {capacity} frames cannot hold one batch of {frames}"
        findings.reject(TOO_SMALL(message, _CAPACITY, _FRAMES, sizes=[frames_size], help=fix))
    elif on_policy and capacity > frames:
        message = f"an on-policy algorithm uses only the newest {frames} of {capacity} frames"
        findings.add(UNUSED(message, _CAPACITY, _FRAMES, help=fix))

    usable = frames if on_policy else max(frames, capacity - capacity % envs)
    return Counts(
        envs=Axis(ENV, envs, _ENVS),
        steps=Axis(TIME, max(1, frames // envs), _FRAMES),
        held=Axis(TIME, max(1, capacity // envs), _CAPACITY),
        held_envs=envs,
        sampling=_sampling(
            findings, buffer, roster, usable, envs, on_policy=on_policy, is_recurrent=is_recurrent
        ),
        frames=frames,
        iterations=-(-collector.total_frames // frames),
    )


def check_offline_counts(
    findings: Findings,
    dataset: DatasetSection,
    collector: CollectorSection,
    buffer: BufferSection,
    roster: dict[str, Axis],
    data: DatasetSummary,
) -> Counts:
    """Rows are drawn with replacement, so a sample may well be larger than a small dataset."""
    steps = data.steps
    least = max(steps, buffer.batch_size or 1, buffer.slice_len or 1, buffer.n_step)
    capacity = buffer.capacity or least
    if data.is_counted and capacity < steps:
        message = f"a capacity of {capacity:,} frames cannot hold the dataset's {steps:,} steps"
        fix = "leave it out; for a dataset beyond memory, use `buffer.storage: disk`"
        findings.reject(TOO_SMALL(message, _CAPACITY, help=fix))
    sampling = _sampling(findings, buffer, roster, capacity, 1, on_policy=False, is_recurrent=False)
    updates = min(dataset.log_every, dataset.updates)
    return Counts(
        envs=Axis(ENV, collector.num_envs, _ENVS),
        steps=Axis(TIME, 1),
        held=Axis(TIME, capacity, _CAPACITY),
        held_envs=1,
        sampling=sampling,
        frames=updates * prod(axis.size for axis in sampling.rows),
        iterations=-(-dataset.updates // updates),
        updates=updates,
    )


def _sampling(
    findings: Findings,
    buffer: BufferSection,
    roster: dict[str, Axis],
    usable: int,
    envs: int,
    *,
    on_policy: bool,
    is_recurrent: bool,
) -> Sampling:
    """`usable` is how many frames there are to draw from."""
    fewest = min(roster.values(), key=lambda axis: axis.size, default=None)
    agents = fewest if buffer.agent_rows else None
    rows = usable * (agents.size if agents else 1)
    is_sliced = buffer.sampler in ("slice", "episode") or bool(
        not buffer.sampler and (buffer.slice_len or is_recurrent)
    )
    length = _check_windows(findings, buffer, max(1, usable // envs), is_sliced=is_sliced)
    batch_size = buffer.batch_size or max(1, min(_DEFAULT_BATCH_SIZE, rows) // length) * length
    is_known = findings.is_valid("buffer.layout") and findings.is_valid("agents")
    if buffer.batch_size and batch_size > rows and is_known:
        whole, limit = ("a batch", _FRAMES) if on_policy else ("the buffer", _CAPACITY)
        findings.add(
            TOO_SMALL(
                f"a sample of {batch_size} rows is larger than {whole}, which has {rows}",
                _BATCH_SIZE,
                limit,
                sizes=[
                    Size(f"{usable} frames", limit),
                    *([Size(str(agents), agents.source or "")] if agents else []),
                ],
                help=f"set `{_BATCH_SIZE}` to {rows} or less",
            )
        )
    batch = Axis(BATCH, max(1, batch_size // length), _BATCH_SIZE)
    return Sampling(
        (batch, *[Axis(TIME, length, _SLICE)] * is_sliced),
        agent_rows=buffer.agent_rows,
        weighted=buffer.sampler == "prioritized",
        discounted=not on_policy,
    )


def _check_windows(
    findings: Findings, buffer: BufferSection, steps: int, *, is_sliced: bool
) -> int:
    """Gives the length of a slice, or 1. `steps` is how many of each env there are to draw from."""
    for key, wanted in (
        (_SLICE, buffer.slice_len if is_sliced else 1),
        ("buffer.n_step", buffer.n_step),
    ):
        if wanted and wanted > steps:
            message = (
                f"`{key}` is {wanted}, but there are only {steps} steps of each env to draw from"
            )
            fix = f"set it to {steps} or less, or use more frames or fewer envs"
            findings.reject(TOO_SMALL(message, key, _CAPACITY, _FRAMES, _ENVS, help=fix))
    for name in [
        n
        for n in ("alpha", "beta")
        if n in buffer.model_fields_set and buffer.sampler != "prioritized"
    ]:
        message = f"`{name}` is for the prioritized sampler"
        findings.add(UNUSED(message, f"buffer.{name}", help="use `sampler: prioritized`"))
    if not is_sliced:
        if buffer.slice_len:
            message = f"the {buffer.sampler} sampler draws no slices"
            findings.add(UNUSED(message, _SLICE, "buffer.sampler", help="use `sampler: slice`"))
        return 1
    if buffer.sampler == "episode" and not buffer.slice_len:
        message = "the episode sampler pads episodes to a length, and none is given"
        fix = f"set `{_SLICE}` to the most steps that an episode has"
        findings.reject(TOO_SMALL(message, "buffer.sampler", help=fix))
    size = buffer.batch_size
    fitting = (n for n in range(min(_DEFAULT_SLICE, steps), 0, -1) if not (size or 0) % n)
    length = buffer.slice_len or next(fitting)
    if size and size % length:
        below = size - size % length
        fix = f"set `{_BATCH_SIZE}` to {listing(filter(None, (below, below + length)), 'or')}"
        message = f"{size} rows do not make whole slices of {length}"
        findings.add(UNEVEN(message, _BATCH_SIZE, _SLICE, help=fix))
    return length


def check_workers(
    findings: Findings, collector: CollectorSection, adapter: EnvAdapter | None
) -> None:
    if adapter is None or collector.workers == "auto" or not collector.workers:
        return
    fix = "use `workers: auto`"
    if not adapter.is_plain:
        message = f"`{adapter.name}` envs are stepped in the training process, not by workers"
        findings.add(UNUSED(message, "collector.workers", help=fix))
    elif collector.workers > collector.num_envs:
        message = (
            f"{collector.num_envs} envs keep at most as many of {collector.workers} workers busy"
        )
        findings.add(UNUSED(message, "collector.workers", _ENVS, help=fix))
