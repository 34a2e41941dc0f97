"""Finds the runs under a folder, and determines how each run ended."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from shapewright.config.merging import children, select
from shapewright.reporting import files, settings
from shapewright.reporting.files import (
    Outcome,
    Provenance,
    RunFiles,
    RunWarning,
    SavedEvaluation,
    StoredPlan,
)
from shapewright.reporting.settings import NO_EFFECT, Settings, flat, plain, seed_templates
from shapewright.reporting.studies import StudyFinder, StudyPlace
from shapewright.tracking import Comparison
from shapewright.tracking.run_files import (
    EVALUATIONS,
    METRICS,
    PLAN,
    STUDY,
    SUPERSEDED,
    TRACE,
    TUNING,
)
from shapewright.tracking.scores import SAMPLED

Status = Literal["finished", "unfinished", "stopped", "failed", "damaged", "repeated"]
Line = dict[str, float]

_LARGEST = 1e100
"""Logged values of this size or more are dropped, so that no sum and no plot axis overflows."""


@dataclass(frozen=True)
class Run:
    name: str
    """The run's path, relative to the reported folder."""
    status: Status
    reason: str = ""
    """Why the run is left out, or what is wrong with it although it finished."""
    overrides: Settings = field(default_factory=dict)
    plan: StoredPlan | None = None
    lines: Sequence[Line] = ()
    """The rows of `metrics.jsonl`, without non-finite values, by increasing frames or updates."""
    unit: str = "frames"
    trace: Sequence[Comparison] = ()
    provenance: Provenance | None = None
    resumed: Collection[str] = ()
    """The config keys that were changed when the run was resumed."""
    config: Settings = field(default_factory=dict)
    """The resolved config, with `${seed}` left in the values that are made from the seed."""
    sampled: bool | None = None
    """True if the final evaluation sampled its actions, False if greedy, and None if unknown."""
    common_defaults: Settings = field(default_factory=dict)
    """The default of each option, by config key, if it is the same for all runs of the report."""
    unverified: tuple[str, ...] = ()
    """The config keys that read an environment variable which may have differed between runs.

    Also includes `code_digest` if this run has no record of the user's code, but similar runs do.
    """
    presets: Settings = field(default_factory=dict)
    """The preset that the run chose in each config group, if Hydra has recorded it."""
    place: StudyPlace | None = None
    warnings: Sequence[RunWarning] = ()
    saved: Mapping[str, SavedEvaluation] = field(default_factory=dict)
    """The results of `eval --save` by name. The last line has them too, as `eval/NAME/...`."""

    @property
    def is_finished(self) -> bool:
        return self.status == "finished"

    @property
    def seed(self) -> str:
        return str(self.plan.seed) if self.plan else self.overrides.get("seed", "")

    @property
    def progress(self) -> str:
        return f"{self.lines[-1][self.unit]:,.0f} {self.unit}" if self.lines else ""

    @property
    def env(self) -> str:
        env = self.plan.config.get("env") if self.plan else None
        return plain(str(env.get("id") or env.get("target") or "")) if isinstance(env, dict) else ""


def find_runs(root: Path) -> list[Run]:
    """Reads all runs under `root`. Keys changed by any resume are added to all runs' overrides."""
    runs = _with_saved_metrics(list(_walk(root, root, set(), StudyFinder())))
    keys = {key for run in runs for key in run.resumed}
    return [replace(r, overrides=settings.with_resumed(r.overrides, r.config, keys)) for r in runs]


def natural(text: str) -> list[tuple[float, str]]:
    """Returns a sort key that puts `9` before `10`, and `3e-4` before `0.001`."""
    parts = re.split(r"((?:(?<!\w)-)?\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [(float(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def _walk(folder: Path, root: Path, visited: set[Path], studies: StudyFinder) -> Iterator[Run]:
    """Yields runs recursively. Follows symbolic links, but enters no folder twice."""
    name = plain(root.resolve().name if folder == root else folder.relative_to(root).as_posix())
    try:
        if not folder.is_dir() or (real := folder.resolve()) in visited:
            return
        visited.add(real)
        entries = list(folder.iterdir())
    except FileNotFoundError:  # a running study has moved it
        return
    except OSError as error:
        yield Run(name, "damaged", f"the folder cannot be read: {error.strerror}")
        return
    if any(os.path.lexists(folder / mark) for mark in files.RUN_MARKERS):
        run, place = _read(folder, name), studies.place_of(folder)
        yield _in_study(run, place) if place else run
    skipped = ("wandb", TUNING, SUPERSEDED) if folder / STUDY in entries else ("wandb",)
    for child in sorted(entries, key=lambda path: natural(path.name)):
        if child.name not in skipped and not child.name.startswith("."):
            yield from _walk(child, root, visited, studies)


def _in_study(run: Run, place: StudyPlace) -> Run:
    """Names a run by its task and method. Its own overrides may have names that it once had."""
    overrides = {"task": plain(place.pair.task), "method": plain(place.pair.method)}
    overrides["seed"] = run.seed
    config = {key: value for key, value in run.config.items() if not NO_EFFECT.fullmatch(key)}
    return replace(run, overrides=overrides, config=config, place=place)


def _with_saved_metrics(runs: Sequence[Run]) -> list[Run]:
    """Adds saved evaluations to each run's last line. Other settings give a metric another name."""
    settings = defaultdict(set)
    for run in runs:
        for name, saved in run.saved.items():
            settings[name].add(saved.settings)
    completed = []
    for run in runs:
        lines, named = list(run.lines), {}
        for name, saved in run.saved.items():
            if len(settings[name]) > 1:
                name = plain(f"{name} ({' '.join(saved.settings) or 'defaults'})").replace("/", "|")
            named[name] = saved
            metrics = {
                f"eval/{name}/{m.removeprefix('eval/')}": v
                for m, v in saved.metrics.items()
                if abs(v) < _LARGEST
            }
            lines[-1:] = [line | metrics for line in lines[-1:]]
        completed.append(replace(run, lines=lines, saved=named))
    return completed


def _read(folder: Path, name: str) -> Run:
    stored = RunFiles(folder)
    plan, trace = stored.plan, stored.trace
    unit = "updates" if plan and plan.is_offline else "frames"
    lines = _rising(stored.metrics, unit)
    status, reason = _status(stored, lines)
    remarks = [reason, *(f"{file} {problem}" for file, problem in stored.damage.items())]
    remarks += [f"{row.key} differs from the Plan at {row.stage}" for row in trace if not row.ok]
    outcome = stored.outcome
    saved = {
        n: e for n, e in stored.evaluations.items() if outcome and e.run_frames == outcome.frames
    }
    remarks += [
        f"the run has trained on since its evaluation `{n}`, which is left out"
        for n in stored.evaluations
        if n not in saved
    ]
    reason = "\n".join(map(plain, "\n".join(filter(None, remarks)).splitlines()))
    overrides = settings.parse_overrides(stored.overrides or ())
    run = Run(name, status, reason, overrides, plan, lines, unit, trace, stored.provenance)
    run = replace(
        run, presets=stored.presets(), saved=saved, warnings=outcome.warnings if outcome else ()
    )
    if plan is None:
        return run
    config = dict(flat(plan.config))
    first, last = map(stored.unresolved_config, (files.FIRST_CONFIG, files.CONFIG))
    resumed = settings.resumed_keys(overrides, config, dict(flat(first)), dict(flat(last)))
    # Only the first config still has `${hydra:...}`, and the interpolations of `dataset.path`.
    templates = seed_templates(last) | seed_templates(first)
    config |= {key: text for key, text in templates.items() if key in config}
    sampled = plan.evaluation.get("sample") is True if plan.evaluation else None
    if lines and SAMPLED in lines[-1]:
        sampled = bool(lines[-1][SAMPLED])
    return replace(run, resumed=resumed, config=config | _switches(plan), sampled=sampled)


def _switches(plan: StoredPlan) -> Settings:
    """Returns the settings that flattening hides: self-play, step limits, empty `eval.policies`."""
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


def _status(stored: RunFiles, lines: Sequence[Line]) -> tuple[Status, str]:
    """Returns how a run ended, such as `failed`, and a phrase that explains it, which may be ""."""
    plan, outcome = stored.plan, stored.outcome
    if outcome and outcome.status == "failed":
        return "failed", outcome.error or "no error was recorded"
    short = _shortfall(plan, outcome, lines) if plan else "before training began"
    if outcome and outcome.status == "stopped":
        return "stopped", f"stopped {short or 'at the end'}\n{outcome.error or ''}".strip()
    # The scores do not depend on the trace or the provenance.
    damaged = [
        file
        for file in stored.damage
        if file not in (TRACE, files.PROVENANCE) and not file.startswith(EVALUATIONS)
    ]
    says_finished = outcome is not None and outcome.status == "finished"
    if any(says_finished or stored.damage[file] != files.CUT_OFF for file in damaged):
        return "damaged", ""
    if plan is None and (says_finished or lines):
        return "damaged", f"{PLAN} is missing"
    if says_finished and short:
        return "damaged", f"it finished, but {METRICS} ends {short}"
    if short or damaged or (outcome and not says_finished):
        return "unfinished", f"killed, or still running, {short or 'at the end'}"
    return "finished", ""


def _shortfall(plan: StoredPlan, outcome: Outcome | None, lines: Sequence[Line]) -> str:
    """Returns where the metrics end, as in `at 10 of 20 frames`, or "" if they are complete."""
    if plan.is_offline or not plan.frames_per_batch:
        done, expected, unit = len(lines), plan.iterations, "iterations"
    else:
        done = int(lines[-1]["frames"]) if lines else 0
        expected, unit = plan.iterations * plan.frames_per_batch, "frames"
        if outcome and outcome.status == "finished" and outcome.frames:
            expected = outcome.frames
    return f"at {done:,} of {expected:,} {unit}" if done < expected else ""


def _rising(rows: Iterable[dict[str, Any]], unit: str) -> list[Line]:
    """Returns metric rows in order of the key `unit`, such as `frames`, with only finite values.

    If a resumed run logged some steps again, the later rows replace the earlier ones.
    """
    lines: list[Line] = []
    for row in rows:
        numbers = {name: value for name, value in row.items() if type(value) in (int, float)}
        line = {name: float(value) for name, value in numbers.items() if abs(value) < _LARGEST}
        if unit in line:
            while lines and lines[-1][unit] >= line[unit]:
                lines.pop()
            lines.append(line)
    return lines
