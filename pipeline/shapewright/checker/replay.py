"""Decides which observations a replay buffer stores raw, and normalises only when sampled."""

from collections.abc import Collection

from shapewright.checker.chain import CheckedTransform
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import UNUSED, Findings
from shapewright.diagnostics import Code
from shapewright.plan import ReplayPlan
from shapewright.shapes import Specs

STALE_REPLAY = Code(
    "S212",
    "replayed observations will have old statistics",
    "A replay buffer stores observations from before `normalize`, and applies the remaining "
    "transforms to each sample with the current statistics. It cannot repeat a transform that may "
    "remember earlier steps, other than `stack_frames`, or whose statistics differ for each env. "
    "Then an old row keeps the statistics of its time, and so comes to stand for another state.",
    "warning",
)


def plan_replay(
    findings: Findings, experiment: Experiment, transforms: list[CheckedTransform]
) -> ReplayPlan | None:
    """Picks the `transforms` that run on replay samples instead of before storing them.

    Samples are then normalised with the current statistics. Returns None if none is picked.
    """
    key = "buffer.renormalize"
    normalisers = [i for i, checked in enumerate(transforms) if checked.transform.has_statistics]
    if experiment.offline or not (experiment.algorithms.gammas and normalisers):
        if findings.config.value(key) is True and not findings.failed:
            message = f"`{key}` applies only to an off-policy run with a `normalize` transform"
            findings.add(UNUSED(message, key, help="remove it"))
        return None
    if not experiment.buffer.renormalize:
        return None
    inputs = [experiment.step_specs, *(checked.specs for checked in transforms)]
    steps = list(zip(transforms, inputs, strict=False))
    keys = _replay_from(normalisers[0], steps[normalisers[0] :]).keys
    opaque = max((index for index, step in enumerate(steps) if _is_opaque(*step, keys)), default=-1)
    if normalisers[0] <= opaque:
        first, later = transforms[normalisers[0]].step.stage, transforms[opaque].step.stage
        message = (
            f"`{later}` cannot be applied to samples, so they keep the statistics of `{first}`"
        )
        fix = f"use a `normalize` after `{later}`, or set `{key}: false` to accept this"
        findings.add(STALE_REPLAY(message, first, later, help=fix))
    if (start := next((index for index in normalisers if index > opaque), None)) is None:
        return None
    return _replay_from(start, steps[start:])


def _is_opaque(checked: CheckedTransform, before: Specs, keys: Collection[str]) -> bool:
    """Returns whether samples would have to pass through a transform that cannot be repeated.

    They need not if it only adds inputs, as `last_action` does, and none of these is in `keys`.
    """
    transform, added = checked.transform, checked.specs.keys() - before.keys()
    return transform.frames is None and not (transform.only_adds and added.isdisjoint(keys))


def _replay_from(start: int, replayed: list[tuple[CheckedTransform, Specs]]) -> ReplayPlan:
    """Plans how replay samples pass through the transforms from index `start`: which keys, and how
    many frames are needed. `replayed` pairs each of these transforms with its input specs."""
    keys = {
        k for t, specs in replayed if t.transform.has_statistics for k in t.transform.inputs(specs)
    }
    links = [linked for t, specs in replayed for linked in t.transform.links(specs, t.specs)]
    for _ in links:  # each pass follows at least one more link
        keys = keys.union(*(linked for linked in links if linked & keys))
    used = [t.transform for t, specs in replayed if keys.intersection(t.transform.inputs(specs))]
    frames = 1 + sum(transform.frames - 1 for transform in used if transform.frames)
    return ReplayPlan(start=start, keys=tuple(sorted(keys)), frames=frames)
