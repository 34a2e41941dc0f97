"""Decides at which transform a replay buffer takes its observations."""

from collections.abc import Sequence

from shapewright.checker.chain import CheckedTransform
from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.diagnostics import Code
from shapewright.plan import ReplayPlan

STALE_REPLAY = Code(
    "S212",
    "replayed observations will have old statistics",
    "A replay buffer stores observations from before `normalize`, and applies the remaining "
    "transforms to each sample with the current statistics. It cannot repeat a transform that may "
    "remember earlier steps, other than `stack_frames`. Behind such a transform, an old row keeps "
    "the statistics of its time, and so comes to stand for another state.",
    "warning",
)
_KEY = "buffer.renormalize"


def plan_replay(
    findings: Findings, transforms: Sequence[CheckedTransform], *, is_replayed: bool, enabled: bool
) -> ReplayPlan | None:
    """Returns the transforms to apply to samples, or None if the buffer stores the final values."""
    normalisers = [i for i, checked in enumerate(transforms) if checked.transform.has_statistics]
    if not (is_replayed and normalisers):
        if findings.config.value(_KEY) is True and not findings.failed:
            message = f"`{_KEY}` applies only to an off-policy run with a `normalize` transform"
            findings.add(UNUSED(message, _KEY, help="remove it"))
        return None
    if not enabled:
        return None
    frames = [checked.transform.frames for checked in transforms]
    opaque = max((index for index, count in enumerate(frames) if count is None), default=-1)
    if normalisers[0] < opaque:
        first, later = transforms[normalisers[0]].step.stage, transforms[opaque].step.stage
        message = f"`{later}` cannot be applied to samples, so neither can `{first}`"
        fix = f"move `{first}` after `{later}`, or set `{_KEY}: false` to accept this"
        findings.add(STALE_REPLAY(message, first, later, help=fix))
    if (start := next((index for index in normalisers if index > opaque), None)) is None:
        return None
    return ReplayPlan(start=start, frames=1 + sum(count - 1 for count in frames[start:] if count))
