"""The entrants of a match: runs, their snapshots and checkpoints, random play and scripts."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.checker.opponents import BAD_ASSIGNMENT
from shapewright.checker.source_runs import frozen_policy_problems
from shapewright.component.target import Call, is_dotted_name
from shapewright.config.snapshot import name_of
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, FOLDER_UNUSABLE
from shapewright.plan import Device, FixedPlan, Plan
from shapewright.preflight.checking import split
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.source_runs import SourceRun
from shapewright.tracking.run_files import OUTCOME, is_checkpoint, list_checkpoints

if TYPE_CHECKING:
    from shapewright.learning.trained import SourceRuns, Trained

_RANDOM, _KEY = "random", "match"
MatchArgument = str | Path | Callable[..., object]


class MatchArguments(NamedTuple):
    """The arguments of `match`, sorted by type."""

    paths: list[Path]
    """The folders of runs, and checkpoint files."""
    baselines: list[str]
    """`random`, and the dotted names of scripts."""
    overrides: list[str]


def parse_arguments(arguments: Sequence[MatchArgument], warn: Warn) -> MatchArguments:
    """Expands a sweep into its jobs. An argument with `=` is an override unless it is a path."""
    paths: dict[Path, Path] = {}
    baselines, overrides = [], []
    for text in (name_of(arg) if callable(arg) else str(arg) for arg in arguments):
        if os.path.exists(text):  # noqa: PTH110 - `Path.exists` raises on some strings
            runs = _jobs(Path(text), warn) if Path(text, SWEEP).exists() else [Path(text)]
            paths |= {path.resolve(): path for path in runs}
        elif split([text])[1]:
            overrides.append(text)
        elif text == _RANDOM or (is_dotted_name(text) and not text.endswith(".pt")):
            baselines.append(text)
        else:
            fix = f"name runs, checkpoints, a sweep, `{_RANDOM}` or a script as `module.function`"
            raise Fault(FOLDER_UNUSABLE(f"there is no run at `{text}`", help=fix))
    if not paths:
        raise Fault(FOLDER_UNUSABLE("a match needs a run, in whose env it is played"))
    return MatchArguments(list(paths.values()), list(dict.fromkeys(baselines)), overrides)


def _jobs(sweep: Path, warn: Warn) -> Iterator[Path]:
    for outcome in sorted(sweep.glob(f"*/{OUTCOME}"), key=lambda path: (len(str(path)), path)):
        if list_checkpoints(RunFolder(job := outcome.parent).checkpoints):
            yield job
        else:
            warn(CHECKPOINT_FAILED(f"`{job}` has no checkpoint, so it does not play").as_warning())


def load_snapshots(
    path: Path, source: SourceRun, count: int, device: Device, warn: Warn
) -> dict[str, "Trained"]:
    """Loads up to `count` policies of a run: the last, and earlier snapshots or checkpoints."""
    from shapewright.backend import checkpoints
    from shapewright.learning.trained import Trained

    last, plan = checkpoints.of_run(source.weights, warn), source.plan(device)
    newest = last["team"]["frames"]
    earlier: dict[int, Path | Mapping[str, Any]] = {}
    if source.weights.is_dir():
        earlier = {snapshot["frames"]: snapshot for snapshot in last.get("pool", ())}
        earlier |= {
            int(file.stem): file for file in filter(is_checkpoint, list_checkpoints(source.weights))
        }
    policies = {}
    for frames in _spread([frames for frames in earlier if frames < newest], newest, count - 1):
        snapshot = earlier[frames]
        state = checkpoints.read(snapshot)["team"] if isinstance(snapshot, Path) else snapshot
        policies[f"{path}@{frames}"] = Trained(plan, state)
    is_final = source.weights.is_file() or newest >= source.stored.total_frames
    name = str(path) if is_final and not policies else f"{path}@{newest}"
    return policies | {name: Trained(plan, last["team"])}


def _spread(frames: Collection[int], end: int, count: int) -> list[int]:
    """Returns up to `count` of the frames, as evenly spaced as possible from the first to `end`."""
    unused, first, count = set(frames), min(frames, default=0), min(count, len(frames))
    for step in range(count):
        ideal = first + (end - first) * step / count
        unused.remove(min(unused, key=lambda candidate: abs(candidate - ideal)))
    return sorted(set(frames) - unused)


def policies_of(
    name: str, run: "Trained | None", plan: Plan, groups: Sequence[str], **options: Any
) -> list[FixedPlan]:
    """Returns an entrant's policy for each of the groups that it can play, or raises a Fault.

    `options` are fields of a frozen policy.
    """
    if run is None and name == _RANDOM:
        return [FixedPlan(type="random", key=_KEY, group=group) for group in groups]
    if run is None:
        script = Call(target=name, args={}, key=_KEY)
        return [FixedPlan(type="scripted", key=_KEY, group=g, script=script) for g in groups]
    policies = [
        FixedPlan(type="frozen", key=_KEY, group=group, run=name, run_group=group, **options)
        for group in groups
        if group in run.state["learners"]
    ]
    if not policies:
        raise Fault(BAD_ASSIGNMENT(f"`{name}` has no policy for {listing(groups, 'or')}"))
    for policy in policies:
        for diagnostic in frozen_policy_problems(plan, policy, run.plan):
            raise Fault(replace(diagnostic, keys=()))
    return policies


def by_loan_name(runs: Mapping[str, "Trained"]) -> "SourceRuns":
    """Returns the entrants' runs, keyed by the names under which frozen policies look them up."""
    return {
        FixedPlan(type="frozen", key=_KEY, group="", run=name).source_key: run
        for name, run in runs.items()
    }
