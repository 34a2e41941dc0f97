"""Checks each section of a config, then the rules across sections, and builds the Plan."""

from dataclasses import dataclass, replace

from shapewright.checker.chain import TransformChain
from shapewright.checker.counts import (
    Counts,
    check_counts,
    check_offline_counts,
    check_workers,
)
from shapewright.checker.dataset_rules import (
    DatasetSummary,
    HeadReader,
    data_source,
    summarise_dataset,
)
from shapewright.checker.declarations import declared_specs, unbounded_actions
from shapewright.checker.dims import Dims
from shapewright.checker.distributed import check_distributed
from shapewright.checker.env_rules import check_env, plan_env_source
from shapewright.checker.findings import Findings
from shapewright.checker.groups import agent_patterns, read_groups
from shapewright.checker.learners import AlgorithmChoices
from shapewright.checker.logger import check_logger
from shapewright.checker.memory import check_memory
from shapewright.checker.metrics import check_metrics, info_metrics, info_stage
from shapewright.checker.opponents import PolicyAssignment, check_opponents
from shapewright.checker.padding import check_padding
from shapewright.checker.reading import read_options
from shapewright.checker.replay import plan_replay
from shapewright.checker.score import check_score, plan_evaluation
from shapewright.checker.sections import (
    SECTIONS,
    BufferSection,
    CheckpointSection,
    CollectorSection,
    DatasetSection,
    EnvSection,
    EvalSection,
    TopLevel,
)
from shapewright.checker.sides import check_sides, side_patterns
from shapewright.checker.source_runs import RunReader, check_source_runs
from shapewright.checker.stages import StageSpecs
from shapewright.checker.twins import plan_twin
from shapewright.component import EnvAdapter, recipe
from shapewright.config import Config
from shapewright.config.merging import MISSING
from shapewright.diagnostics import Diagnostic
from shapewright.plan import CheckpointPlan, DatasetPlan, DataSource, DistributedPlan, EnvPlan, Plan
from shapewright.shapes import ENV, Axis, Specs
from shapewright.shapes.batches import agent_axes, one_step
from shapewright.tracking.settings import LoggerSection

_DEFAULT_HELD_OUT = 0.1
_COLLECTOR = "shapewright.acting.collector.Collector"


@dataclass(frozen=True)
class Verdict:
    """The checker's result: its diagnostics and, if none is an error, the Plan."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    logger: LoggerSection | None = None
    """Kept out of the Plan, which is logged, because it may hold environment variables."""
    remark: str | None = None
    """Tells the user how much of the dataset was read."""


@dataclass(frozen=True)
class _Sections:
    """The config's sections, each validated on its own."""

    top: TopLevel
    env: EnvSection | None
    """None if the section is invalid."""
    adapter: EnvAdapter | None
    """None if the run has no env."""
    dims: Dims
    agent_specs: Specs
    """The declared specs, without batch axes."""
    step_specs: Specs
    """The declared specs of one step of all envs."""
    specs_are_valid: bool
    offline: bool
    dataset: DatasetSection | None
    assignment: PolicyAssignment
    algorithms: AlgorithmChoices
    collector: CollectorSection
    buffer: BufferSection
    evaluation: EvalSection
    checkpoint: CheckpointSection
    logger: LoggerSection | None


def plan_config(
    config: Config,
    *,
    read_head: HeadReader | None = None,
    read_run: RunReader | None = None,
    steps: int | None = None,
    trained: Plan | None = None,
) -> Verdict:
    """Checks a config, and returns its diagnostics and its Plan.

    Args:
        read_head: Reads the first rows of a dataset. Without it, the data is not checked.
        read_run: Loads the Plan of a source run. Without it, source runs are not checked.
        steps: The dataset's exact length, if a run has already counted it.
        trained: The Plan of a finished run. Its description of the dataset is reused, because
            the files may be gone.
    """
    findings = Findings(config)
    sections = _read_sections(findings)
    source, data = _inspect_dataset(findings, sections, read_head, steps, trained)
    counts = _check_counts(findings, sections, data)
    distributed = DistributedPlan()  # a trained policy acts in one process
    if not trained:
        distributed = check_distributed(findings, counts, has_envs=sections.adapter is not None)
    stage_specs = _propagate_specs(findings, sections, counts, data)
    if findings.failed or sections.env is None:
        return Verdict(tuple(findings.diagnostics))

    dataset = _dataset_plan(sections, source, data, counts)
    plan = _build_plan(findings, sections, sections.env, stage_specs, dataset, distributed)
    check_opponents(findings, plan)
    check_sides(findings, plan, sections.algorithms.teams)
    if read_run:
        check_source_runs(findings, plan, read_run)
    check_metrics(findings, sections.env, plan)
    check_score(findings, plan)
    if findings.failed:
        return Verdict(tuple(findings.diagnostics))
    check_memory(findings, plan, is_on_disk=sections.buffer.storage != "memory")
    return Verdict(tuple(findings.diagnostics), plan, sections.logger, data.remark)


def _read_sections(findings: Findings) -> _Sections:
    """Reads every section. Defaults replace an invalid one, so that later rules can still run."""
    top = read_options(findings, TopLevel, "", extra_keys=SECTIONS) or TopLevel()
    env = read_options(findings, EnvSection, "env")
    groups = read_groups(findings, env)
    adapter = check_env(findings, env, groups) if env else None
    dims = Dims(findings)
    declared = declared_specs(findings, groups, dims)
    if env and env.action_bounds == "auto":
        declared |= unbounded_actions(findings, declared)
    declared = check_padding(findings, declared, groups, adapter)

    offline = findings.config.value("dataset") not in (MISSING, None)
    dataset = read_options(findings, DatasetSection, "dataset") if offline else None
    assignment = PolicyAssignment(findings, env, groups, offline=offline)
    algorithms = AlgorithmChoices(findings, assignment.learners, offline=offline)
    collector = read_options(findings, CollectorSection, "collector") or CollectorSection()
    buffer = read_options(findings, BufferSection, "buffer", extra_keys=["transforms"])
    if buffer is None or (groups and not assignment.learners):
        buffer = BufferSection()
    evaluation = read_options(findings, EvalSection, "eval", extra_keys=["policies"])
    checkpoint = read_options(findings, CheckpointSection, "checkpoint")

    envs = Axis(ENV, collector.num_envs, "collector.num_envs")
    turn_based = env is not None and env.turn_based
    return _Sections(
        top=top,
        env=env,
        adapter=adapter,
        dims=dims,
        agent_specs=declared,
        step_specs=one_step(declared, envs, groups, turn_based=turn_based) if declared else {},
        specs_are_valid=bool(declared) and all(map(findings.is_valid, ("specs", "agents"))),
        offline=offline,
        dataset=dataset,
        assignment=assignment,
        algorithms=algorithms,
        collector=collector,
        buffer=buffer,
        evaluation=evaluation or EvalSection(),
        checkpoint=checkpoint or CheckpointSection(),
        logger=check_logger(findings),
    )


def _inspect_dataset(
    findings: Findings,
    sections: _Sections,
    read_head: HeadReader | None,
    steps: int | None,
    trained: Plan | None,
) -> tuple[DataSource | None, DatasetSummary]:
    """Finds the dataset's files, and compares their first rows with the specs."""
    if trained and trained.dataset:
        data = DatasetSummary(trained.dataset.steps, True, dict(trained.specs("dataset")))
        return trained.dataset.source, data
    data, specs = DatasetSummary(), sections.step_specs
    if sections.dataset is None:
        return None, data
    needs_outcomes = sections.algorithms.needs_outcomes
    source = data_source(findings, sections.dataset, specs, needs_outcomes, sections.env)
    if source and sections.specs_are_valid:
        if read_head:
            data = summarise_dataset(findings, source, specs, read_head)
        if steps:
            data = replace(data, steps=steps, is_counted=True)
    return source, data


def _check_counts(findings: Findings, sections: _Sections, data: DatasetSummary) -> Counts:
    collector, buffer, learners = sections.collector, sections.buffer, sections.assignment.learners
    if sections.dataset:
        return check_offline_counts(findings, sections.dataset, collector, buffer, learners, data)
    counts = check_counts(
        findings,
        collector,
        buffer,
        learners,
        on_policy=sections.algorithms.on_policy,
        is_recurrent=sections.algorithms.is_recurrent,
    )
    check_workers(findings, collector, sections.adapter)
    return counts


def _propagate_specs(
    findings: Findings, sections: _Sections, counts: Counts, data: DatasetSummary
) -> StageSpecs:
    """Passes the declared specs through the transforms, and then through each group's algorithm."""
    algorithms, buffer, declared = sections.algorithms, sections.buffer, sections.step_specs
    chain = TransformChain(findings, sections.dims, declared, complete=sections.specs_are_valid)
    transforms = chain.check("transforms")
    sample_transforms = chain.check("buffer.transforms", on_samples=True)
    turn_based = sections.env is not None and sections.env.turn_based
    compatible = algorithms.check_compatibility(
        sections.agent_specs, buffer, counts.iterations * counts.frames, turn_based=turn_based
    )
    can_plan = compatible and chain.complete
    is_replayed = bool(algorithms.gammas) and not sections.offline
    return StageSpecs(
        declared=declared,
        transforms=transforms,
        sample_transforms=sample_transforms,
        replay=plan_replay(
            findings, transforms, is_replayed=is_replayed, enabled=buffer.renormalize
        ),
        learners=sections.assignment.learners,
        learning=algorithms.plan(chain.specs, buffer, counts.updates) if can_plan else {},
        counts=counts,
        buffer=buffer,
        gammas=algorithms.gammas,
        teams=algorithms.teams,
        dataset_specs=data.specs if sections.offline else None,
    )


def _build_plan(
    findings: Findings,
    sections: _Sections,
    env: EnvSection,
    stage_specs: StageSpecs,
    dataset: DatasetPlan | None,
    distributed: DistributedPlan,
) -> Plan:
    adapter, assignment, collector = sections.adapter, sections.assignment, sections.collector
    counts, buffers, stages = stage_specs.counts, stage_specs.buffers(), stage_specs.stages()
    env_plan, episodes = None, 0
    if adapter:
        env_plan = _env_plan(findings, env, adapter, sections.step_specs, collector)
        stages += info_stage(env, sections.step_specs)
        requested = sections.evaluation.episodes
        episodes = collector.num_envs if requested is None else requested
    return Plan(
        seed=sections.top.seed,
        device=sections.top.device,
        frames_per_batch=counts.frames,
        iterations=counts.iterations,
        stages=tuple(stages),
        env=env_plan,
        transforms=tuple(transform.step for transform in stage_specs.transforms),
        collector=None if sections.offline else recipe(_COLLECTOR, steps=counts.steps.size),
        dataset=dataset,
        buffers=tuple(buffers),
        buffer_bytes=sum(map(stage_specs.buffer_bytes, buffers)),
        sample_transforms=tuple(transform.step for transform in stage_specs.sample_transforms),
        replay=stage_specs.replay,
        learning=stage_specs.learning,
        evaluation=plan_evaluation(sections.evaluation, sections.checkpoint, assignment, episodes),
        checkpoint=CheckpointPlan(**sections.checkpoint.model_dump()),
        config=findings.config.resolved.public,
        defaults=findings.defaults,
        folders=findings.config.folders,
        policies=assignment.policies,
        self_play=assignment.self_play,
        init=assignment.init,
        distributed=distributed,
    )


def _env_plan(
    findings: Findings,
    env: EnvSection,
    adapter: EnvAdapter,
    step_specs: Specs,
    collector: CollectorSection,
) -> EnvPlan:
    groups, metrics = agent_axes(step_specs), tuple(info_metrics(env))
    source = plan_env_source(findings, env, collector.num_envs, groups)
    return EnvPlan(
        source=source,
        patterns=agent_patterns(env, groups),
        simulator=adapter.recipe(),
        drawing=adapter.drawing,
        lends=adapter.lends,
        is_plain=adapter.is_plain,
        follows_device=adapter.follows_device,
        gives_arrays=adapter.gives_arrays,
        workers=collector.workers,
        timeout=collector.timeout,
        twin=plan_twin(findings, env, adapter, source, step_specs, collector),
        metrics={metric.name: metric.reduce for metric in metrics[: len(env.metrics or ())]},
        info_metrics=metrics,
        agent_returns=env.agent_returns,
        sides=side_patterns(env),
        outcome=env.outcome,
        individual_rewards=env.individual_rewards,
    )


def _dataset_plan(
    sections: _Sections, source: DataSource | None, data: DatasetSummary, counts: Counts
) -> DatasetPlan | None:
    if sections.dataset is None or source is None:
        return None
    held_out = sections.dataset.held_out
    if held_out is None:
        held_out = 0 if sections.adapter else _DEFAULT_HELD_OUT
    return DatasetPlan(
        source=source,
        steps=data.steps,
        is_counted=data.is_counted,
        held_out=held_out,
        updates=counts.updates,
    )
