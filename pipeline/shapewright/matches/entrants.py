"""Who takes part in a match: runs, their snapshots and checkpoints, random play and scripts."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.checker.opponents import CANNOT_SEAT
from shapewright.checker.source_runs import of_frozen
from shapewright.component.target import Call, is_dotted_name
from shapewright.config.mappings import name_of
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, FOLDER_UNUSABLE
from shapewright.plan import Device, FixedPlan, Plan
from shapewright.preflight.checking import split
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.source_runs import Source
from shapewright.tracking.checkpoint_files import is_checkpoint, listed
from shapewright.tracking.jsonl import OUTCOME

if TYPE_CHECKING:
    from shapewright.learning.trained import Borrowed, Trained

_RANDOM, _KEY = "random", "match"
Word = str | Path | Callable[..., object]


class Entry(NamedTuple):
    """What the words of a match name."""

    paths: list[Path]
    """Runs and checkpoints."""
    others: list[str]
    """`random`, and scripts."""
    overrides: list[str]


def read_entry(words: Sequence[Word], warn: Warn) -> Entry:
    """A sweep stands for its jobs. A word with a `=` is an override, unless a folder has it."""
    paths: dict[Path, Path] = {}
    others, overrides = [], []
    for word in (name_of(each) if callable(each) else str(each) for each in words):
        if os.path.exists(word):  # noqa: PTH110 - a Path raises on some text
            found = _jobs(Path(word), warn) if Path(word, SWEEP).exists() else [Path(word)]
            paths |= {path.resolve(): path for path in found}
        elif split([word])[1]:
            overrides.append(word)
        elif word == _RANDOM or (is_dotted_name(word) and not word.endswith(".pt")):
            others.append(word)
        else:
            fix = f"name runs, checkpoints, a sweep, `{_RANDOM}` or a script as `module.function`"
            raise Fault(FOLDER_UNUSABLE(f"there is no run at `{word}`", help=fix))
    if not paths:
        raise Fault(FOLDER_UNUSABLE("a match needs a run, in whose env it is played"))
    return Entry(list(paths.values()), list(dict.fromkeys(others)), overrides)


def _jobs(sweep: Path, warn: Warn) -> Iterator[Path]:
    for outcome in sorted(sweep.glob(f"*/{OUTCOME}"), key=lambda path: (len(str(path)), path)):
        if listed(RunFolder(job := outcome.parent).checkpoints):
            yield job
        else:
            warn(CHECKPOINT_FAILED(f"`{job}` has no checkpoint, so it does not play").as_warning())


def versions(
    path: Path, source: Source, count: int, device: Device, warn: Warn
) -> dict[str, "Trained"]:
    """Returns, by name, a run's last policy and earlier ones from its pool and its checkpoints."""
    from shapewright.backend import checkpoints
    from shapewright.learning.trained import Trained

    last, plan = checkpoints.of_run(source.weights, warn), source.plan(device)
    newest = last["team"]["frames"]
    earlier: dict[int, Path | Mapping[str, Any]] = {}
    if source.weights.is_dir():
        earlier = {each["frames"]: each for each in last.get("pool", ())}
        earlier |= {int(each.stem): each for each in filter(is_checkpoint, listed(source.weights))}
    found = {}
    for frames in _spread([each for each in earlier if each < newest], newest, count - 1):
        state = (
            checkpoints.read(each)["team"] if isinstance(each := earlier[frames], Path) else each
        )
        found[f"{path}@{frames}"] = Trained(plan, state)
    is_final = source.weights.is_file() or newest >= source.stored.total_frames
    name = str(path) if is_final and not found else f"{path}@{newest}"
    return found | {name: Trained(plan, last["team"])}


def _spread(frames: Collection[int], end: int, count: int) -> list[int]:
    """Returns up to `count` of the frames, as near as can be to even steps from the first on."""
    left, first, count = set(frames), min(frames, default=0), min(count, len(frames))
    for place in range(count):
        wanted = first + (end - first) * place / count
        left.remove(min(left, key=lambda each: abs(each - wanted)))
    return sorted(set(frames) - left)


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
        raise Fault(CANNOT_SEAT(f"`{name}` has no policy for {listing(groups, 'or')}"))
    for found in (found for each in policies for found in of_frozen(plan, each, run.plan)):
        raise Fault(replace(found, keys=()))
    return policies


def as_loans(runs: Mapping[str, "Trained"]) -> "Borrowed":
    """Returns the entrants' runs under the names by which their policies ask for them."""
    return {
        FixedPlan(type="frozen", key=_KEY, group="", run=name).loan: run
        for name, run in runs.items()
    }
