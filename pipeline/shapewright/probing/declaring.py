"""Writes the YAML preset for a live env, or lists how the env differs from an existing config."""

import traceback
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shapewright.acting.evaluation import new_rollout
from shapewright.acting.policy import random_policy
from shapewright.backend.trace import Trace
from shapewright.checker import plan_config
from shapewright.component import EnvAdapter, EnvSource
from shapewright.component.env_adapter import Habits
from shapewright.config import Loader
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, ENV_HABIT
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.placement import env_maker
from shapewright.plan import Plan
from shapewright.probing.audit import Audit
from shapewright.probing.preset import Preset
from shapewright.probing.survey import NO_SPACES, Survey, identified, widened
from shapewright.probing.varying import varied
from shapewright.registry import components
from shapewright.tracking import Sink

_STEP_BYTES = 32 * 2**20
_BATCH_BYTES = 512 * 2**20
"""The most bytes that a collected batch may take in a generated preset. A run holds several."""
_STEPS = 200


def declaration(
    source: EnvSource, library: str | None = None, vary: Sequence[str] = ()
) -> tuple[str, list[Diagnostic]]:
    """Builds an env, and returns the YAML preset that describes it and the problems in playing it.

    `vary` names integer arguments of the env. Sizes are then written as formulas of them.
    """
    library, source, survey = identified(source, library)
    audit = Audit(library, source)
    survey, widenings = widened(survey, audit.steps)
    sizes = varied(library, source, survey, vary)
    for name, value in source.habits.model_dump(exclude_defaults=True).items():
        audit.options[name] = value, "as given"
    preset = partial(Preset, library, source, sizes, audit)
    try:
        text, problems = _tried(preset(state_fails=False).text(), source, survey)
    except Exception as error:
        # `state()` is optional and often untested, so retry without it if that is what failed.
        if not any(frame.name == "state" for frame in traceback.extract_tb(error.__traceback__)):
            raise
        text, problems = _tried(preset(state_fails=True).text(), source, survey)
    unique: dict[object, Diagnostic] = {}
    for diagnostic in [*problems, *widenings, *audit.warnings]:
        unique.setdefault((diagnostic.code, diagnostic.keys), diagnostic)
    return text, list(unique.values())


def _tried(text: str, source: EnvSource, survey: Survey) -> tuple[str, list[Diagnostic]]:
    """Checks and plays a preset's YAML. Returns it, with batch sizes that fit, and any problems."""
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "preset.yaml")
        file.write_text(text, encoding="utf-8")
        loader = Loader(file)
        verdict = plan_config(loader.compose([]))
        if verdict.plan is None:
            return text, list(verdict.diagnostics)
        fixed_batch = survey.batch if survey.batch not in (1, source.envs) else None
        if (counts := _fitting(verdict.plan, fixed_batch or 1)) is not None:
            text += "\n# So that a batch fits in memory, and suits the env.\n"
            text += f"collector: {{num_envs: {counts[0]}, frames_per_batch: {counts[1]}}}\n"
        size = fixed_batch or 2
        overrides = [f"collector.num_envs={size}", f"collector.frames_per_batch={size}"]
        if "ignore" in components(EnvAdapter)[verdict.plan.config["env"]["library"]].habits:
            ignored = ",".join({*source.habits.ignore, "running_statistics"})  # the audit warns
            overrides.append(f"env.ignore=[{ignored}]")
        plan = plan_config(loader.compose(overrides)).plan
    assert plan is not None
    assert plan.env is not None
    importable = plan.env.source.model_copy(update={"folders": source.folders})
    env = plan.env.model_copy(update={"source": importable})
    return text, differences(plan.model_copy(update={"env": env}))


def _fitting(plan: Plan, multiple: int) -> tuple[int, int] | None:
    """Returns `(num_envs, frames_per_batch)` that fit in memory, or None if the Plan's own do.

    `num_envs` is a multiple of `multiple`, the fixed batch size of a batched simulator.
    """
    default = envs, frames = plan.envs, plan.frames_per_batch
    step = sum(spec.bytes for spec in plan.specs("env").values()) // envs
    frame = sum(spec.bytes for spec in plan.specs("collector").values()) // frames
    while envs > 1 and envs * step > _STEP_BYTES:
        envs //= 2
    while frames > 1 and frames * frame > _BATCH_BYTES:
        frames //= 2
    envs = max(1, envs // multiple) * multiple
    counts = envs, max(1, frames // envs) * envs
    return None if counts == default else counts


def unsettled_habits(plan: Plan) -> list[Diagnostic]:
    """Returns a warning for each habit of the env that the config does not account for."""
    assert plan.env is not None
    audit, habits = Audit(plan.config["env"]["library"], plan.env.source), plan.env.source.habits
    unset = [
        ENV_HABIT(reason, f"env.{name}", help=f"set `env.{name}: {str(value).lower()}`")
        for name, (value, reason) in audit.options.items()
        if getattr(habits, name) == Habits.model_fields[name].default != "auto"
    ]
    return [*map(Diagnostic.as_warning, unset), *audit.warnings]


def differences(plan: Plan) -> list[Diagnostic]:
    """Builds the env, and returns how its agents, spaces or random play differ from the Plan."""
    if plan.env is None:
        return [CANNOT_BUILD("there is no env to probe: `env.library` is `none`", "env.library")]
    if plan.env.gives_arrays:
        return [NO_SPACES]
    warnings: list[Diagnostic] = []
    try:
        with closing(env_maker(plan)()) as simulator:
            index = AgentIndex(simulator, plan.env.patterns, plan.specs("env"))
        if errors := [*index.misplaced(), *index.misdeclared()]:
            return errors
        trace = Trace(plan, Sink(), warnings.append)
        with new_rollout(random_policy(plan), plan.groups, None, trace, plan.seed) as rollout:
            for _ in rollout.play_episodes(_STEPS):
                pass
    except Fault as fault:
        return [*fault.diagnostics, *warnings]
    return warnings
