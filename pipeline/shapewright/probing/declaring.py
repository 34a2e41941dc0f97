"""Turns an env's id or factory into a preset that is ready to train."""

import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shapewright.checker import plan_config
from shapewright.component import EnvAdapter, EnvSource
from shapewright.config import Loader
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.record import once_each
from shapewright.plan import Plan
from shapewright.probing.audit import audit_env
from shapewright.probing.comparing import differences
from shapewright.probing.preset import Preset
from shapewright.probing.survey import Survey, identified, widened
from shapewright.probing.varying import varied
from shapewright.registry import components

_STEP_BYTES = 32 * 2**20
_BATCH_BYTES = 512 * 2**20
"""Well below a machine's memory, because a run holds several copies of a batch at once."""


def declaration(
    source: EnvSource, library: str | None = None, vary: Sequence[str] = ()
) -> tuple[str, list[Diagnostic]]:
    """Returns the preset's YAML, and the problems found by checking it against the live env."""
    library, source, survey = identified(source, library)
    audit = audit_env(components(EnvAdapter)[library](), source)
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
    unique: list[Diagnostic] = []
    add = once_each(unique.append)
    for diagnostic in [*problems, *widenings, *audit.warnings]:
        add(diagnostic)
    return text, unique


def _tried(text: str, source: EnvSource, survey: Survey) -> tuple[str, list[Diagnostic]]:
    """Checks a preset and plays its env. Adds a `collector` section if the defaults don't fit."""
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
    """Returns `(envs, frames)` that fit memory and `multiple`, or None if the defaults do."""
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
