"""Decides whether a compiled twin can replace the env in training."""

from collections.abc import Iterator

from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.sections import CollectorSection, EnvSection
from shapewright.component import EnvAdapter, EnvSource
from shapewright.diagnostics.run_codes import NO_TWIN
from shapewright.plan import TwinPlan
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes

_KEY = "env.compiled"


def plan_twin(
    findings: Findings,
    env: EnvSection,
    adapter: EnvAdapter,
    source: EnvSource,
    step: Specs,
    collector: CollectorSection,
) -> TwinPlan | None:
    """Plans the env's twin. A missing twin is an error only with `env.compiled: true`."""
    if env.compiled is False:
        return None
    twin, is_required = adapter.twin(source), env.compiled is True
    lacks = twin if isinstance(twin, str) else next(_unsupported(env, source, step), "")
    if is_required and (twin is None or lacks):
        reason = f"its twin does not cover {lacks}" if twin else "it has no twin"
        message = f"`{source.id or source.target}` cannot be compiled: {reason}"
        findings.add(NO_TWIN(message, _KEY, help="use `auto` or `false`"))
    elif is_required and collector.workers not in ("auto", 0):
        message = "a twin is stepped in the training process, not by workers"
        findings.add(UNUSED(message, "collector.workers", _KEY, help="use `workers: auto`"))
    if twin is None:
        return None
    if isinstance(twin, str) or lacks:
        return TwinPlan(recipe=None, lacks=f"the twin does not cover {lacks}")
    return TwinPlan(recipe=twin, is_required=is_required)


def _unsupported(env: EnvSection, source: EnvSource, step: Specs) -> Iterator[str]:
    """Yields the config's features that no twin supports."""
    for name in ("turn_based", "wrappers", "metrics", "outcome"):
        if getattr(env, name):
            yield f"`env.{name}`"
    for name in source.habits.changed():
        yield f"`env.{name}`"
    if any(spec.agent_sizes for spec in step.values()):
        yield "`agent_sizes`"
    for group in agent_axes(step):
        if (kind := step[f"{group}.action"].kind) not in ("categorical", "continuous"):
            yield f"a {kind} action"
