"""Checks every section, then the rules across them, and writes the Plan."""

from dataclasses import dataclass

from shapewright.checker.chain import Chain
from shapewright.checker.counts import check_counts, check_memory
from shapewright.checker.declarations import declared_specs
from shapewright.checker.dims import Dims
from shapewright.checker.env_rules import check_env, source_of
from shapewright.checker.findings import Findings
from shapewright.checker.learners import Learners
from shapewright.checker.reading import read_options
from shapewright.checker.roster import patterns, read_roster
from shapewright.checker.sections import (
    SECTIONS,
    BufferSection,
    CollectorSection,
    EnvSection,
    EvalSection,
    TopLevel,
)
from shapewright.checker.stages import Flow
from shapewright.component import recipe
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic
from shapewright.plan import EnvPlan, EvalPlan, Plan
from shapewright.shapes.batches import one_step
from shapewright.tracking.settings import LoggerSection


@dataclass(frozen=True)
class Verdict:
    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    """None if any diagnostic is an error."""
    logger: LoggerSection | None = None
    """Apart from the Plan, which is logged, as it may hold values from the environment."""


def check_config(config: Config) -> Verdict:
    findings = Findings(config)
    top = read_options(findings, TopLevel, "", besides=SECTIONS) or TopLevel()
    env = read_options(findings, EnvSection, "env")
    roster = read_roster(findings, env)
    adapter = check_env(findings, env, roster) if env else None
    dims = Dims(findings)
    declared = declared_specs(findings, roster, dims)

    learners = Learners(findings, roster)
    collector = read_options(findings, CollectorSection, "collector") or CollectorSection()
    buffer = read_options(findings, BufferSection, "buffer", besides=["transforms"])
    buffer = buffer or BufferSection()
    evaluation = read_options(findings, EvalSection, "eval") or EvalSection()
    logger = read_options(findings, LoggerSection, "logger")
    counts = check_counts(
        findings,
        collector,
        buffer,
        roster,
        on_policy=learners.on_policy,
        is_recurrent=learners.is_recurrent,
    )

    turn_based = env is not None and env.turn_based
    step = one_step(declared, counts.envs, roster, turn_based=turn_based) if declared else {}
    whole = bool(declared) and findings.is_sound("specs") and findings.is_sound("agents")
    chain = Chain(findings, dims, step, complete=whole)
    transforms = chain.follow("transforms")
    sample_transforms = chain.follow("buffer.transforms", on_samples=True)

    total_frames = counts.iterations * collector.frames_per_batch
    fits = learners.fit(declared, buffer, total_frames, turn_based=turn_based)
    learning = learners.plan(chain.specs, buffer) if fits and chain.complete else {}
    if findings.failed or env is None or adapter is None:
        return Verdict(tuple(findings.diagnostics))

    flow = Flow(
        step, transforms, sample_transforms, roster, learning, counts, buffer, learners.gammas
    )
    buffers = flow.buffers()
    plan = Plan(
        seed=top.seed,
        device=top.device,
        frames_per_batch=collector.frames_per_batch,
        iterations=counts.iterations,
        stages=tuple(flow.stages()),
        env=EnvPlan(
            source=source_of(config, env, collector.num_envs),
            patterns=patterns(env, roster),
            simulator=adapter.recipe(),
            recipe=recipe("shapewright.runtime.BatchedEnv"),
        ),
        transforms=tuple(link.step for link in transforms),
        collector=recipe(
            "torchrl.collectors.Collector",
            frames_per_batch=collector.frames_per_batch,
            total_frames=total_frames,
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        ),
        buffers=tuple(buffers),
        buffer_bytes=sum(map(flow.bytes_of, buffers)),
        sample_transforms=tuple(link.step for link in sample_transforms),
        learning=learning,
        evaluation=EvalPlan(
            episodes=collector.num_envs if evaluation.episodes is None else evaluation.episodes,
            every=evaluation.every,
            max_steps=evaluation.max_steps,
        ),
        config=config.resolved.public,
    )
    batch_bytes = sum(spec.bytes for spec in plan.specs("collector").values())
    check_memory(findings, plan.buffer_bytes * (buffer.storage == "memory"), batch_bytes)
    return Verdict(tuple(findings.diagnostics), plan, logger)
