"""Checks every section, then the rules across them, and writes the Plan."""

from dataclasses import dataclass, replace

from shapewright.checker.borrowing import RunReader, check_borrowed
from shapewright.checker.chain import TransformChain
from shapewright.checker.counts import (
    Counts,
    check_counts,
    check_offline_counts,
    check_workers,
)
from shapewright.checker.dataset_rules import DatasetSummary, HeadReader, data_source, summarise
from shapewright.checker.declarations import declared_specs, unlimited_actions
from shapewright.checker.dims import Dims
from shapewright.checker.distributed import check_distributed
from shapewright.checker.env_rules import check_env, source_of
from shapewright.checker.findings import Findings
from shapewright.checker.learners import AlgorithmChoices
from shapewright.checker.logger import check_logger
from shapewright.checker.memory import check_memory
from shapewright.checker.metrics import check_metrics, info_metrics, info_stage
from shapewright.checker.opponents import Seats, check_opponents
from shapewright.checker.padding import check_padding
from shapewright.checker.reading import read_options
from shapewright.checker.roster import patterns, read_roster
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

_HELD_OUT = 0.1
_COLLECTOR = "shapewright.acting.collector.Collector"


@dataclass(frozen=True)
class Verdict:
    """The checker's result: its diagnostics and, if there is no error, the Plan."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    """None if any diagnostic is an error."""
    logger: LoggerSection | None = None
    """Apart from the Plan, which is logged, as it may hold values from the environment."""
    remark: str | None = None
    """How much of a dataset was read."""


def plan_config(
    config: Config,
    *,
    read_head: HeadReader | None = None,
    read_run: RunReader | None = None,
    steps: int | None = None,
    trained: Plan | None = None,
) -> Verdict:
    """Checks a config, and gives its Plan if there is no error.

    `read_head` looks at a dataset's first rows, and `steps` is how many a run has counted. Given
    the Plan that was `trained`, it takes that one's word for the dataset, which may be gone.
    Without `read_run`, the policies of other runs are taken to fit.
    """
    findings = Findings(config)
    top = read_options(findings, TopLevel, "", besides=SECTIONS) or TopLevel()
    env = read_options(findings, EnvSection, "env")
    roster = read_roster(findings, env)
    adapter = check_env(findings, env, roster) if env else None
    dims = Dims(findings)
    declared = declared_specs(findings, roster, dims)
    if env and env.action_bounds == "auto":
        declared |= unlimited_actions(findings, declared)
    declared = check_padding(findings, declared, roster, adapter)

    offline = config.value("dataset") not in (MISSING, None)
    dataset = read_options(findings, DatasetSection, "dataset") if offline else None
    seats = Seats(findings, env, roster, offline=offline)
    choices = AlgorithmChoices(findings, seats.learners, offline=offline)
    collector = read_options(findings, CollectorSection, "collector") or CollectorSection()
    buffer = read_options(findings, BufferSection, "buffer", besides=["transforms"])
    buffer = buffer if buffer and (seats.learners or not roster) else BufferSection()
    evaluation = read_options(findings, EvalSection, "eval", besides=["policies"]) or EvalSection()
    checkpoint = read_options(findings, CheckpointSection, "checkpoint") or CheckpointSection()
    logger = check_logger(findings)

    envs = Axis(ENV, collector.num_envs, "collector.num_envs")
    turn_based = env is not None and env.turn_based
    step = one_step(declared, envs, roster, turn_based=turn_based) if declared else {}
    whole = bool(declared) and findings.is_sound("specs") and findings.is_sound("agents")
    source, data = None, DatasetSummary()
    if trained and trained.dataset:
        source = trained.dataset.source
        data = DatasetSummary(trained.dataset.steps, True, dict(trained.specs("dataset")))
    elif (
        dataset
        and (source := data_source(findings, dataset, step, choices.needs_outcomes, env))
        and whole
    ):
        data = summarise(findings, source, step, read_head) if read_head else data
        data = replace(data, steps=steps, is_counted=True) if steps else data
    if dataset:
        counts = check_offline_counts(
            findings,
            dataset,
            buffer,
            seats.learners,
            envs,
            steps=data.steps,
            is_counted=data.is_counted,
        )
    else:
        counts = check_counts(
            findings,
            collector,
            buffer,
            seats.learners,
            on_policy=choices.on_policy,
            is_recurrent=choices.is_recurrent,
        )
        check_workers(findings, collector, adapter)
    distributed = DistributedPlan()  # a trained policy acts in one process
    if not trained:
        distributed = check_distributed(findings, counts, has_envs=adapter is not None)

    chain = TransformChain(findings, dims, step, complete=whole)
    transforms = chain.follow("transforms")
    sample_transforms = chain.follow("buffer.transforms", on_samples=True)
    fits = choices.fit(declared, buffer, counts.iterations * counts.frames, turn_based=turn_based)
    learning = choices.plan(chain.specs, buffer, counts.updates) if fits and chain.complete else {}
    if findings.failed or env is None:
        return Verdict(tuple(findings.diagnostics))

    stage_specs = StageSpecs(
        step,
        transforms,
        sample_transforms,
        seats.learners,
        learning,
        counts,
        buffer,
        choices.gammas,
        choices.teams,
        data.forms if offline else None,
    )
    buffers = stage_specs.buffers()
    episodes = collector.num_envs if evaluation.episodes is None else evaluation.episodes
    episodes *= adapter is not None
    plan = Plan(
        seed=top.seed,
        device=top.device,
        frames_per_batch=counts.frames,
        iterations=counts.iterations,
        stages=(*stage_specs.stages(), *(info_stage(env, step) if adapter else ())),
        env=_env_plan(findings, env, adapter, step, collector) if adapter else None,
        transforms=tuple(link.step for link in transforms),
        collector=None if offline else recipe(_COLLECTOR, steps=counts.steps.size),
        dataset=_dataset_plan(dataset, source, data, counts, has_env=adapter is not None),
        buffers=tuple(buffers),
        buffer_bytes=sum(map(stage_specs.bytes_of, buffers)),
        sample_transforms=tuple(link.step for link in sample_transforms),
        learning=learning,
        evaluation=plan_evaluation(evaluation, checkpoint, seats, episodes),
        checkpoint=CheckpointPlan(**checkpoint.model_dump()),
        config=config.resolved.public,
        defaults=findings.defaults,
        folders=config.folders,
        policies=seats.policies,
        self_play=seats.self_play,
        init=seats.init,
        distributed=distributed,
    )
    check_opponents(findings, plan)
    check_sides(findings, plan, choices.teams)
    if read_run:
        check_borrowed(findings, plan, read_run)
    check_metrics(findings, env, plan)
    check_score(findings, plan)
    if findings.failed:
        return Verdict(tuple(findings.diagnostics))
    check_memory(findings, plan, is_on_disk=buffer.storage != "memory")
    return Verdict(tuple(findings.diagnostics), plan, logger, data.remark)


def _env_plan(
    findings: Findings,
    env: EnvSection,
    adapter: EnvAdapter,
    step: Specs,
    collector: CollectorSection,
) -> EnvPlan:
    roster, metrics = agent_axes(step), tuple(info_metrics(env))
    source = source_of(findings, env, collector.num_envs, roster)
    return EnvPlan(
        source=source,
        patterns=patterns(env, roster),
        simulator=adapter.recipe(),
        drawing=adapter.drawing,
        lends=adapter.lends,
        is_plain=adapter.is_plain,
        follows_device=adapter.follows_device,
        gives_arrays=adapter.gives_arrays,
        workers=collector.workers,
        timeout=collector.timeout,
        twin=plan_twin(findings, env, adapter, source, step, collector),
        metrics={each.name: each.reduce for each in metrics[: len(env.metrics or ())]},
        info_metrics=metrics,
        agent_returns=env.agent_returns,
        sides=side_patterns(env),
        outcome=env.outcome,
        individual_rewards=env.individual_rewards,
    )


def _dataset_plan(
    section: DatasetSection | None,
    source: DataSource | None,
    data: DatasetSummary,
    counts: Counts,
    *,
    has_env: bool,
) -> DatasetPlan | None:
    if section is None or source is None:
        return None
    usual = 0 if has_env else _HELD_OUT
    return DatasetPlan(
        source=source,
        steps=data.steps,
        is_counted=data.is_counted,
        held_out=usual if section.held_out is None else section.held_out,
        updates=counts.updates,
    )
