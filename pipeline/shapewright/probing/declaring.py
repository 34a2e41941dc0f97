"""From an id or a callable to a preset that is ready to train."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from shapewright.checker import plan_config
from shapewright.component import EnvAdapter, EnvSource
from shapewright.config import Loader
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.record import once_each
from shapewright.plan import Plan
from shapewright.probing.audit import audited
from shapewright.probing.comparing import differences
from shapewright.probing.preset import Preset
from shapewright.probing.survey import Survey, identified, widened
from shapewright.probing.varying import varied
from shapewright.registry import components

_STEP_BYTES = 32 * 2**20
_BATCH_BYTES = 512 * 2**20
"""A run holds a few copies of a batch at once."""


def declaration(
    source: EnvSource, library: str | None = None, vary: Sequence[str] = ()
) -> tuple[str, list[Diagnostic]]:
    """The preset, and whatever is still wrong when it is checked and tried on the env."""
    library, source, survey = identified(source, library)
    audit = audited(components(EnvAdapter)[library](), source)
    survey, widenings = widened(survey, audit.steps)
    found = varied(library, source, survey, vary)
    for name, value in source.habits.model_dump(exclude_defaults=True).items():
        audit.options[name] = value, "as given"
    try:
        text, problems = _tried(Preset(library, source, found, audit).text(), source, survey)
    except Exception as error:
        # A state is optional, and few envs test theirs. Any other exception is the user's to see.
        if not any(frame.name == "state" for frame in traceback.extract_tb(error.__traceback__)):
            raise
        preset = Preset(library, source, found, audit, state_fails=True)
        text, problems = _tried(preset.text(), source, survey)
    unique: list[Diagnostic] = []
    tell = once_each(unique.append)
    for diagnostic in [*problems, *widenings, *audit.warnings]:
        tell(diagnostic)
    return text, unique


def _tried(text: str, source: EnvSource, survey: Survey) -> tuple[str, list[Diagnostic]]:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "preset.yaml")
        file.write_text(text, encoding="utf-8")
        loader = Loader(file)
        verdict = plan_config(loader.compose([]))
        if verdict.plan is None:
            return text, list(verdict.diagnostics)
        own_batch = survey.batch if survey.batch not in (1, source.envs) else None
        if (counts := _fitting(verdict.plan, own_batch or 1)) is not None:
            text += "\n# So that a batch fits in memory, and suits the env.\n"
            text += f"collector: {{num_envs: {counts[0]}, frames_per_batch: {counts[1]}}}\n"
        few = [f"collector.{name}={own_batch or 2}" for name in ("num_envs", "frames_per_batch")]
        if "ignore" in components(EnvAdapter)[verdict.plan.config["env"]["library"]].habits:
            ignored = ",".join({*source.habits.ignore, "running_statistics"})  # the audit warns
            few.append(f"env.ignore=[{ignored}]")
        plan = plan_config(loader.compose(few)).plan
    assert plan is not None
    assert plan.env is not None
    live = plan.env.model_copy(
        update={"source": plan.env.source.model_copy(update={"folders": source.folders})}
    )
    return text, differences(plan.model_copy(update={"env": live}))


def _fitting(plan: Plan, together: int) -> tuple[int, int] | None:
    """Other numbers of envs and frames, if the defaults will not do. Envs come `together`."""
    default = envs, frames = plan.envs, plan.frames_per_batch
    step = sum(spec.bytes for spec in plan.specs("env").values()) // envs
    frame = sum(spec.bytes for spec in plan.specs("collector").values()) // frames
    while envs > 1 and envs * step > _STEP_BYTES:
        envs //= 2
    while frames > 1 and frames * frame > _BATCH_BYTES:
        frames //= 2
    envs = max(1, envs // together) * together
    counts = envs, max(1, frames // envs) * envs
    return None if counts == default else counts
