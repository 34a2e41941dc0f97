"""Checks the sizes of a collected batch, the buffer and a sample, in frames, envs and steps."""

from dataclasses import dataclass
from math import prod

from shapewright.checker.dataset_rules import DatasetSummary
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import TOO_SMALL, UNUSED, Findings
from shapewright.checker.sections import BufferSection, DatasetSection
from shapewright.diagnostics import Code, Size, listing
from shapewright.shapes import BATCH, TIME, Axis
from shapewright.shapes.batches import Sampling

UNEVEN = Code(
    "S401",
    "a count does not divide",
    "Every env takes the same number of steps in a batch. TorchRL would silently round the batch "
    "up, which would make every frame count wrong. Likewise, `batch_size` must be a multiple of "
    "the slice length, and the envs and the samples must divide evenly among the processes.",
)

_ENVS, _FRAMES = "collector.num_envs", "collector.frames_per_batch"
_CAPACITY, _BATCH_SIZE = "buffer.capacity", "buffer.batch_size"
_SLICE = "buffer.slice_len"
_DEFAULT_BATCH_SIZE, _DEFAULT_SLICE, _DEFAULT_CAPACITY = 256, 16, 100_000


@dataclass(frozen=True)
class Counts:
    """The sizes of a collected batch, the buffer and a sample, and the length of the run."""

    steps: Axis
    """The `time` axis of one collected batch."""
    held: Axis
    """The `time` axis of the buffer."""
    held_envs: int
    """The size of the buffer's `env` axis. A dataset is stored as if it came from one env."""
    sampling: Sampling
    frames: int
    """Frames per iteration."""
    iterations: int
    updates: int = 0
    """Gradient steps per iteration of an offline run."""


def check_counts(findings: Findings, experiment: Experiment) -> Counts:
    """Checks and returns the batch, buffer and sample sizes of an online run."""
    collector, buffer = experiment.collector, experiment.buffer
    on_policy = experiment.algorithms.on_policy
    envs, frames = collector.num_envs, collector.frames_per_batch
    frames_size = Size(f"{frames} frames a batch", _FRAMES)
    if frames % envs:
        message = f"{frames} frames a batch do not divide among {envs} envs"
        sizes = [frames_size, Size(f"env={envs}", _ENVS)]
        fix = f"set `{_FRAMES}` to {nearest_multiples(frames, envs)}"
        findings.add(UNEVEN(message, _FRAMES, _ENVS, sizes=sizes, help=fix))

    replay_capacity = max(frames, min(collector.total_frames, _DEFAULT_CAPACITY))
    capacity = buffer.capacity or (frames if on_policy else replay_capacity)
    fix = f"set `{_CAPACITY}` to {frames}, or leave it out"
    if capacity < frames:
        message = f"a capacity of {capacity} frames cannot hold one batch of {frames}"
        findings.reject(TOO_SMALL(message, _CAPACITY, _FRAMES, sizes=[frames_size], help=fix))
    elif on_policy and capacity > frames:
        message = f"an on-policy algorithm uses only the newest {frames} of {capacity} frames"
        findings.add(UNUSED(message, _CAPACITY, _FRAMES, help=fix))

    usable = frames if on_policy else max(frames, capacity - capacity % envs)
    sampling = _sampling(findings, experiment, usable, envs)
    _check_workers(findings, experiment)
    return Counts(
        steps=Axis(TIME, max(1, frames // envs), _FRAMES),
        held=Axis(TIME, max(1, capacity // envs), _CAPACITY),
        held_envs=envs,
        sampling=sampling,
        frames=frames,
        iterations=-(-collector.total_frames // frames),
    )


def check_offline_counts(
    findings: Findings, experiment: Experiment, dataset: DatasetSection, data: DatasetSummary
) -> Counts:
    """Checks and returns the buffer and sample sizes of a run that learns from a dataset."""
    buffer, steps = experiment.buffer, data.steps
    minimum = max(steps, buffer.batch_size or 1, buffer.slice_len or 1, buffer.n_step)
    capacity = buffer.capacity or minimum
    if data.is_counted and capacity < steps:
        message = f"a capacity of {capacity:,} frames cannot hold the dataset's {steps:,} steps"
        fix = "leave it out; for a dataset beyond memory, use `buffer.storage: disk`"
        findings.reject(TOO_SMALL(message, _CAPACITY, help=fix))
    sampling = _sampling(findings, experiment, capacity, 1)
    updates = min(dataset.log_every, dataset.updates)
    return Counts(
        steps=Axis(TIME, 1),
        held=Axis(TIME, capacity, _CAPACITY),
        held_envs=1,
        sampling=sampling,
        frames=updates * prod(axis.size for axis in sampling.rows),
        iterations=-(-dataset.updates // updates),
        updates=updates,
    )


def _sampling(findings: Findings, experiment: Experiment, usable: int, envs: int) -> Sampling:
    """Checks the sampler's options for a buffer of `usable` frames, and returns a sample's axes."""
    buffer, algorithms = experiment.buffer, experiment.algorithms
    on_policy = algorithms.on_policy and not experiment.dataset
    needs_slices = algorithms.needs_slices and not experiment.dataset
    fewest = min(experiment.assignment.learners.values(), key=lambda axis: axis.size, default=None)
    agents = fewest if buffer.agent_rows else None
    rows = usable * (agents.size if agents else 1)
    default_sampler = "slice" if buffer.slice_len or needs_slices else "uniform"
    is_sliced = (buffer.sampler or default_sampler) in ("slice", "episode")
    length = _check_sampler(findings, buffer, max(1, usable // envs), is_sliced)
    batch_size = buffer.batch_size or max(1, min(_DEFAULT_BATCH_SIZE, rows) // length) * length
    is_known = findings.is_valid("buffer.layout") and findings.is_valid("agents")
    if buffer.batch_size and batch_size > rows and is_known:
        whole, limit = ("a batch", _FRAMES) if on_policy else ("the buffer", _CAPACITY)
        message = f"a sample of {batch_size} rows is larger than {whole}, which has {rows}"
        sizes = [Size(f"{usable} frames", limit)]
        if agents:
            sizes.append(Size(str(agents), agents.source or ""))
        fix = f"set `{_BATCH_SIZE}` to {rows} or less"
        findings.add(TOO_SMALL(message, _BATCH_SIZE, limit, sizes=sizes, help=fix))
    batch = Axis(BATCH, max(1, batch_size // length), _BATCH_SIZE)
    return Sampling(
        (batch, Axis(TIME, length, _SLICE)) if is_sliced else (batch,),
        agent_rows=buffer.agent_rows,
        weighted=buffer.sampler == "prioritized",
        discounted=not on_policy,
    )


def _check_sampler(findings: Findings, buffer: BufferSection, steps: int, is_sliced: bool) -> int:
    """Checks the sampler's options, given `steps` per env. Returns steps per sampled sequence."""
    windows = {_SLICE: buffer.slice_len if is_sliced else 1, "buffer.n_step": buffer.n_step}
    for key, window in windows.items():
        if window and window > steps:
            message = f"`{key}` is {window}, but there are only {steps} steps of each env to sample"
            fix = f"set it to {steps} or less, or use more frames or fewer envs"
            findings.reject(TOO_SMALL(message, key, _CAPACITY, _FRAMES, _ENVS, help=fix))
    for name in ("alpha", "beta"):
        if name in buffer.model_fields_set and buffer.sampler != "prioritized":
            message = f"`{name}` is for the prioritized sampler"
            findings.add(UNUSED(message, f"buffer.{name}", help="use `sampler: prioritized`"))
    if not is_sliced:
        if buffer.slice_len:
            message = f"the {buffer.sampler} sampler does not use slices"
            findings.add(UNUSED(message, _SLICE, "buffer.sampler", help="use `sampler: slice`"))
        return 1
    if buffer.sampler == "episode" and not buffer.slice_len:
        message = "the episode sampler pads episodes to a length, and none is given"
        fix = f"set `{_SLICE}` to the most steps that an episode has"
        findings.reject(TOO_SMALL(message, "buffer.sampler", help=fix))
    size = buffer.batch_size or 0
    divisors = (n for n in range(min(_DEFAULT_SLICE, steps), 0, -1) if not size % n)
    length = buffer.slice_len or next(divisors)
    if size % length:
        message = f"{size} rows do not make whole slices of {length}"
        fix = f"set `{_BATCH_SIZE}` to {nearest_multiples(size, length)}"
        findings.add(UNEVEN(message, _BATCH_SIZE, _SLICE, help=fix))
    return length


def _check_workers(findings: Findings, experiment: Experiment) -> None:
    adapter, workers, envs = experiment.adapter, experiment.collector.workers, experiment.envs.size
    fix = "use `workers: auto`"
    if adapter is None or workers == "auto" or not workers:
        return
    if not adapter.is_plain:
        message = f"`{adapter.name}` envs are stepped in the training process, not by workers"
        findings.add(UNUSED(message, "collector.workers", help=fix))
    elif workers > envs:
        message = f"{envs} envs keep at most as many of {workers} workers busy"
        findings.add(UNUSED(message, "collector.workers", _ENVS, help=fix))


def nearest_multiples(count: int, step: int) -> str:
    """Returns the positive multiples of `step` around `count` as text, as in "`16` or `32`"."""
    below = count - count % step
    return listing(filter(None, (below, below + step)), "or")
