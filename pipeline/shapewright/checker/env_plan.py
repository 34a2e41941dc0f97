"""Plans how the envs are stepped, what is read from `info`, and whether a twin replaces them."""

from collections.abc import Iterator

from shapewright.checker.env_rules import plan_env_source
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import UNUSED, Findings
from shapewright.checker.groups import agent_patterns, as_tuples
from shapewright.checker.sections import EnvSection, MetricEntry
from shapewright.component import EnvAdapter, EnvSource
from shapewright.diagnostics.run_codes import NO_TWIN
from shapewright.plan import INFO_STAGE, EnvPlan, InfoMetric, Shaping, Stage, TwinPlan
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import info_key

_KEY = "env.compiled"
_ADAPTER_TRAITS = ("drawing", "lends", "is_plain", "follows_device", "gives_arrays")
_INFO_SPEC = Spec("continuous", "float64")


def plan_env(findings: Findings, experiment: Experiment) -> EnvPlan | None:
    env, adapter, collector = experiment.env, experiment.adapter, experiment.collector
    if env is None or adapter is None:
        return None
    groups, metrics = agent_axes(experiment.step_specs), tuple(_info_metrics(env))
    source = plan_env_source(findings, env, collector.num_envs, groups)
    return EnvPlan(
        source=source,
        patterns=agent_patterns(env, groups),
        simulator=adapter.recipe(),
        twin=_plan_twin(findings, experiment, env, adapter, source),
        metrics={metric.name: metric.reduce for metric in metrics[: len(env.metrics or ())]},
        info_metrics=metrics,
        shaping=tuple(
            Shaping(name=name, **entry.model_dump()) for name, entry in (env.shaping or {}).items()
        ),
        requires=env.requires or {},
        sides=as_tuples(env.sides) if isinstance(env.sides, dict) else env.sides,
        **{name: getattr(adapter, name) for name in _ADAPTER_TRAITS},
        **collector.model_dump(include={"workers", "timeout"}),
        **env.model_dump(include={"agent_returns", "outcome", "individual_rewards"}),
    )


def _info_metrics(env: EnvSection) -> Iterator[InfoMetric]:
    """Yields the keys to read from `info`: those of `env.metrics`, and then `env.outcome`."""
    for name, entry in (env.metrics or {}).items():
        long_form = MetricEntry(reduce=entry) if isinstance(entry, str) else entry
        options = env.metric_defaults.model_dump() | long_form.model_dump(exclude_unset=True)
        yield InfoMetric(name=name, **options)
    if env.outcome:
        yield InfoMetric(name=env.outcome, reduce="last")


def info_stage(env: EnvPlan, step: Specs) -> Iterator[Stage]:
    """Yields the stage with the specs of the values read from the env's `info`, if any."""
    names = [metric.name for metric in env.info_metrics] + [term.name for term in env.shaping]
    keys = {
        info_key(group, name): _INFO_SPEC.over(*step[f"{group}.mask"].batch)
        for group in agent_axes(step)
        for name in names
    }
    if keys:
        yield Stage(name=INFO_STAGE, about="one step's numbers for `env.metrics`", keys=keys)


def _plan_twin(
    findings: Findings,
    experiment: Experiment,
    env: EnvSection,
    adapter: EnvAdapter,
    source: EnvSource,
) -> TwinPlan | None:
    """Plans the twin to train on. Returns None if the env has no twin, or `env.compiled` is off."""
    if env.compiled is False:
        return None
    twin, is_required, step = adapter.twin(source), env.compiled is True, experiment.step_specs
    lacks = twin if isinstance(twin, str) else next(_unsupported(env, source, step), "")
    if is_required and (twin is None or lacks):
        reason = f"its twin does not cover {lacks}" if twin else "it has no twin"
        message = f"`{source.id or source.target}` cannot be compiled: {reason}"
        findings.add(NO_TWIN(message, _KEY, help="use `auto` or `false`"))
    elif is_required and experiment.collector.workers not in ("auto", 0):
        message = "a twin is stepped in the training process, not by workers"
        findings.add(UNUSED(message, "collector.workers", _KEY, help="use `workers: auto`"))
    if twin is None:
        return None
    if isinstance(twin, str) or lacks:
        return TwinPlan(recipe=None, lacks=f"the twin does not cover {lacks}")
    return TwinPlan(recipe=twin, is_required=is_required)


def _unsupported(env: EnvSection, source: EnvSource, step: Specs) -> Iterator[str]:
    """Yields the config's features that no twin supports."""
    for name in ("turn_based", "wrappers", "metrics", "shaping", "outcome"):
        if getattr(env, name):
            yield f"`env.{name}`"
    for name in source.habits.changed():
        if name != "time_limit":  # which the adapter judges
            yield f"`env.{name}`"
    if any(spec.agent_sizes for spec in step.values()):
        yield "`agent_sizes`"
    for group in agent_axes(step):
        if (kind := step[f"{group}.action"].kind) not in ("categorical", "continuous"):
            yield f"a {kind} action"
