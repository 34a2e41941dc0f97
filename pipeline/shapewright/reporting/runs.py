"""Finds the runs under a folder, and tells how each one ended."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from shapewright.config.merging import children, select
from shapewright.reporting.files import (
    CONFIG,
    FIRST_CONFIG,
    MARKS,
    PROVENANCE,
    Damage,
    Outcome,
    Outline,
    Provenance,
    RunFiles,
)
from shapewright.reporting.seeds import seed_templates
from shapewright.reporting.settings import (
    Settings,
    as_given,
    brought_up_to_date,
    flat,
    resumed_keys,
)
from shapewright.reporting.text import plain
from shapewright.tracking import Comparison
from shapewright.tracking.jsonl import METRICS, PLAN, TRACE

Status = Literal["finished", "unfinished", "stopped", "failed", "damaged", "repeated"]
Line = dict[str, float]

_LARGEST = 1e100
"""Beyond it a value is taken for infinite, so that no sum and no axis overflows."""


@dataclass(frozen=True)
class Run:
    """One run as a report sees it: how it ended, its settings and its metrics."""

    name: str
    """Its path from the folder that is reported on."""
    status: Status
    reason: str = ""
    """Why it is left out or, of a finished run, what is amiss all the same."""
    overrides: Settings = field(default_factory=dict)
    plan: Outline | None = None
    lines: Sequence[Line] = ()
    """The finite numbers of `metrics.jsonl`, in rising order of `unit`."""
    trace: Sequence[Comparison] = ()
    resumed: Collection[str] = ()
    """The keys that `resume` has changed."""
    config: Settings = field(default_factory=dict)
    """The resolved config, with `${seed}` left in the values that are made from the seed."""
    provenance: Provenance | None = None
    sampled: bool | None = None
    """Whether the final evaluation sampled its actions or was greedy, if that is known."""
    common_defaults: Settings = field(default_factory=dict)
    """The defaults on which all runs of the report agree."""
    unverified: tuple[str, ...] = ()
    """What may differ from other runs, but cannot be compared."""

    @property
    def counts(self) -> bool:
        return self.status == "finished"

    @property
    def seed(self) -> str:
        return str(self.plan.seed) if self.plan else self.overrides.get("seed", "")

    @property
    def unit(self) -> str:
        return _unit(self.plan)

    @property
    def progress(self) -> str:
        return f"{self.lines[-1][self.unit]:,.0f} {self.unit}" if self.lines else ""

    @property
    def env(self) -> str:
        env = self.plan.config.get("env") if self.plan else None
        return plain(str(env.get("id") or env.get("target") or "")) if isinstance(env, dict) else ""


def find_runs(root: Path) -> list[Run]:
    """A key that `resume` has changed in any run counts as an override of all, as it is now."""
    runs = list(_walk(root, root, set()))
    keys = {key for run in runs for key in run.resumed}
    return [replace(r, overrides=brought_up_to_date(r.overrides, r.config, keys)) for r in runs]


def natural(text: str) -> list[tuple[float, str]]:
    """Sorts `9` before `10`, and `3e-4` before `0.001`."""
    parts = re.split(r"((?:(?<!\w)-)?\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [(float(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def _walk(folder: Path, root: Path, seen: set[Path]) -> Iterator[Run]:
    """Follows links, since that is how runs are gathered, but enters no folder twice."""
    name = plain(root.resolve().name if folder == root else folder.relative_to(root).as_posix())
    try:
        if not folder.is_dir() or (real := folder.resolve()) in seen:
            return
        seen.add(real)
        inside = list(folder.iterdir())
    except OSError as error:
        yield Run(name, "damaged", f"the folder cannot be read: {error.strerror}")
        return
    if any(os.path.lexists(folder / mark) for mark in MARKS):
        yield _read(folder, name)
    for each in sorted(inside, key=lambda path: natural(path.name)):
        if each.name != "wandb" and not each.name.startswith("."):
            yield from _walk(each, root, seen)


def _read(folder: Path, name: str) -> Run:
    files = RunFiles(folder)
    plan, outcome, trace = files.plan(), files.outcome(), files.trace()
    provenance = files.provenance()
    words = outcome.overrides if outcome and outcome.overrides is not None else files.overrides()
    lines = _rising(files.metrics(), _unit(plan))
    status, reason = _ending(plan, outcome, lines, files.damage)
    remarks = [reason, *map(str, files.damage)]
    remarks += [f"{row.key} differs from the Plan at {row.stage}" for row in trace if not row.ok]
    told = "\n".join(map(plain, "\n".join(filter(None, remarks)).splitlines()))
    run = Run(name, status, told, as_given(words), plan, lines, trace, provenance=provenance)
    if plan is None:
        return run
    config, first, last = dict(flat(plan.config)), *map(files.written, (FIRST_CONFIG, CONFIG))
    resumed = resumed_keys(run.overrides, config, dict(flat(first)), dict(flat(last)))
    # Only the first config still has `${hydra:...}`, and the interpolations of `dataset.path`.
    templates = seed_templates(last) | seed_templates(first)
    config |= {key: text for key, text in templates.items() if key in config}
    return replace(run, resumed=resumed, config=config | _switches(plan), sampled=_sampled(run))


def _switches(plan: Outline) -> Settings:
    """What changes the task, but has no key of its own in a flat config."""
    switches = {}
    if isinstance(plan.config.get("self_play"), dict):
        switches["self_play"] = "on"
    if select(plan.config, "eval.policies") == {}:
        switches["eval.policies"] = "{}"
    limits = [
        str(transform.get("steps"))
        for _, transform in children(plan.config.get("transforms"))
        if isinstance(transform, dict) and transform.get("type") == "step_limit"
    ]
    if limits:
        switches["step_limit"] = plain(",".join(limits))
    return switches


def _sampled(run: Run) -> bool | None:
    if run.lines and "eval/sampled" in run.lines[-1]:
        return bool(run.lines[-1]["eval/sampled"])
    if run.plan and run.plan.evaluation:
        return run.plan.evaluation.get("sample") is True
    return None


def _ending(
    plan: Outline | None, outcome: Outcome | None, lines: Sequence[Line], damage: Sequence[Damage]
) -> tuple[Status, str]:
    """The damage itself is told by the caller."""
    if outcome and outcome.status == "failed":
        return "failed", outcome.error or "no error was recorded"
    short = _shortfall(plan, outcome, lines) if plan else "before training began"
    if outcome and outcome.status == "stopped":
        return "stopped", f"stopped {short or 'at the end'}\n{outcome.error or ''}".strip()
    # The scores do not depend on the trace or the provenance.
    harm = [each for each in damage if each.file not in (TRACE, PROVENANCE)]
    says_finished = outcome is not None and outcome.status == "finished"
    if any(says_finished or not each.is_cut for each in harm):
        return "damaged", ""
    if plan is None and (says_finished or lines):
        return "damaged", f"{PLAN} is missing"
    if says_finished and short:
        return "damaged", f"it finished, but {METRICS} ends {short}"
    if short or harm or (outcome and not says_finished):
        return "unfinished", f"killed, or still running, {short or 'at the end'}"
    return "finished", ""


def _shortfall(plan: Outline, outcome: Outcome | None, lines: Sequence[Line]) -> str:
    """Where the metrics end, unless that is where they should."""
    if plan.is_offline or not plan.frames_per_batch:
        done, due, unit = len(lines), plan.iterations, "iterations"
    else:
        done = int(lines[-1]["frames"]) if lines else 0
        due, unit = plan.iterations * plan.frames_per_batch, "frames"
        if outcome and outcome.status == "finished" and outcome.frames:
            due = outcome.frames
    return f"at {done:,} of {due:,} {unit}" if done < due else ""


def _unit(plan: Outline | None) -> str:
    return "updates" if plan and plan.is_offline else "frames"


def _rising(rows: Iterable[dict[str, Any]], unit: str) -> list[Line]:
    """A run that went back to a checkpoint logs some steps again. The later lines hold."""
    lines: list[Line] = []
    for row in rows:
        line = {
            k: float(v) for k, v in row.items() if type(v) in (int, float) and abs(v) < _LARGEST
        }
        if unit in line:
            while lines and lines[-1][unit] >= line[unit]:
                lines.pop()
            lines.append(line)
    return lines
