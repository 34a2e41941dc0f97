"""Checks each section of a config, then the rules across sections, and builds the Plan."""

from functools import partial
from math import ceil

from shapewright.checker.compiling import check_compile
from shapewright.checker.counts import check_counts, check_offline_counts
from shapewright.checker.dataset_rules import DatasetSummary, HeadReader, inspect_dataset
from shapewright.checker.env_plan import info_stage, plan_env
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import Findings
from shapewright.checker.metrics import check_metrics, check_score, natural_goal
from shapewright.checker.opponents import check_opponents
from shapewright.checker.resources import check_distributed, check_memory
from shapewright.checker.sides import check_sides
from shapewright.checker.source_runs import RunReader, check_source_runs
from shapewright.checker.stages import StageSpecs
from shapewright.checker.variants import with_variants
from shapewright.checker.verdict import Verdict
from shapewright.component import recipe
from shapewright.config import Config
from shapewright.plan import CheckpointPlan, DatasetPlan, DistributedPlan, EvalPlan, Plan

_DEFAULT_HELD_OUT = 0.1
_VIDEOS = 5
_COLLECTOR = "shapewright.acting.collector.Collector"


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
    experiment = Experiment(findings)
    if trained and (stored := trained.dataset):
        data = DatasetSummary(stored.source, stored.steps, True, dict(trained.specs("dataset")))
    else:
        data = inspect_dataset(findings, experiment, read_head, steps)
    if experiment.dataset:
        counts = check_offline_counts(findings, experiment, experiment.dataset, data)
    else:
        counts = check_counts(findings, experiment)
    # A trained policy acts in one process.
    distributed = DistributedPlan() if trained else check_distributed(findings, experiment, counts)
    specs = StageSpecs(findings, experiment, counts)
    if findings.failed or experiment.env is None:
        return Verdict(tuple(findings.diagnostics))

    plan = _build_plan(findings, specs, data, distributed)
    check_opponents(findings, plan)
    summing = [
        f"transforms.{i}" for i, t in enumerate(specs.transforms) if t.transform.sums_rewards
    ]
    check_sides(findings, plan, experiment.algorithms.teams, summing)
    if read_run:
        check_source_runs(findings, plan, read_run)
    if not findings.failed:
        replan = partial(plan_config, read_run=read_run, trained=plan)
        plan = with_variants(findings, plan, replan)
    check_metrics(findings, experiment.env, plan)
    check_score(findings, plan)
    check_compile(findings, plan)
    if findings.failed:
        return Verdict(tuple(findings.diagnostics))
    check_memory(findings, plan, is_on_disk=experiment.buffer.storage != "memory")
    return Verdict(tuple(findings.diagnostics), plan, experiment.logger, data.remark)


def _build_plan(
    findings: Findings, specs: StageSpecs, data: DatasetSummary, distributed: DistributedPlan
) -> Plan:
    experiment, counts, buffers = specs.experiment, specs.counts, specs.buffers()
    stages = specs.stages(data.specs)
    if env := plan_env(findings, experiment):
        stages += info_stage(env, experiment.step_specs)
    return Plan(
        seed=experiment.top.seed,
        device=experiment.top.device,
        compile=experiment.top.compile,
        frames_per_batch=counts.frames,
        iterations=counts.iterations,
        stages=tuple(stages),
        env=env,
        transforms=tuple(transform.step for transform in specs.transforms),
        collector=None if experiment.offline else recipe(_COLLECTOR, steps=counts.steps.size),
        dataset=_plan_dataset(experiment, data, counts.updates),
        buffers=tuple(buffers),
        buffer_bytes=sum(map(specs.buffer_bytes, buffers)),
        sample_transforms=tuple(transform.step for transform in specs.sample_transforms),
        replay=specs.replay,
        learning=specs.learning,
        evaluation=_plan_evaluation(experiment, counts.frames * counts.iterations),
        checkpoint=CheckpointPlan(**experiment.checkpoint.model_dump()),
        config=findings.config.resolved.public,
        defaults=findings.defaults,
        folders=findings.config.folders,
        policies=experiment.assignment.policies,
        self_play=experiment.assignment.self_play,
        init=experiment.assignment.init,
        distributed=distributed,
        ignored_warnings=experiment.top.ignore_warnings,
    )


def _plan_evaluation(experiment: Experiment, total_frames: int) -> EvalPlan:
    """Fills in the defaults of `eval`. With `checkpoint.best`, every checkpoint is evaluated."""
    section, checkpoint = experiment.evaluation, experiment.checkpoint
    episodes = experiment.envs.size if section.episodes is None else section.episodes
    selects_by_eval = checkpoint.best and (section.score or "eval/").startswith("eval/")
    video = (
        section.video
        if section.video is not True
        else section.every or ceil(total_frames / _VIDEOS)
    )
    return EvalPlan(
        video=video if video and experiment.adapter else None,
        episodes=episodes if experiment.adapter else 0,
        every=section.every or (checkpoint.every if selects_by_eval else None),
        goal=section.goal or natural_goal(section.score),
        policies=experiment.assignment.in_evaluation,
        rotates=experiment.assignment.rotates,
        replaced=experiment.assignment.replaced,
        **section.model_dump(exclude={"episodes", "every", "goal", "video", "tasks"}),
    )


def _plan_dataset(experiment: Experiment, data: DatasetSummary, updates: int) -> DatasetPlan | None:
    if experiment.dataset is None or data.source is None:
        return None
    if (held_out := experiment.dataset.held_out) is None:
        held_out = 0 if experiment.adapter else _DEFAULT_HELD_OUT
    return DatasetPlan(
        source=data.source,
        steps=data.steps,
        is_counted=data.is_counted,
        held_out=held_out,
        updates=updates,
    )
