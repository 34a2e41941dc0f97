"""Who takes part in a match: runs, their snapshots and checkpoints, random play and scripts."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.checker.borrowing import refuse_unfit_frozen
from shapewright.checker.opponents import CANNOT_SEAT
from shapewright.component.target import Call, is_dotted_name
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.jobs.borrowing import Source
from shapewright.jobs.checking import split
from shapewright.jobs.folder import SWEEP
from shapewright.plan import Device, FixedPlan, Plan
from shapewright.tracking.jsonl import OUTCOME

if TYPE_CHECKING:
    from shapewright.runtime.learning.trained import Borrowed, Trained

_RANDOM = "random"


class Entry(NamedTuple):
    """What the words of a match name."""

    paths: list[Path]
    """Runs and checkpoints."""
    others: list[str]
    """`random`, and scripts."""
    overrides: list[str]


def read_entry(words: Sequence[str | Path]) -> Entry:
    """A sweep stands for its jobs. A word with a `=` is an override, unless a folder has it."""
    paths: dict[Path, Path] = {}
    others, overrides = [], []
    for word in map(str, words):
        if os.path.exists(word):  # noqa: PTH110 - a Path raises on some text
            jobs = sorted(Path(word).glob(f"*/{OUTCOME}"), key=lambda job: (len(str(job)), job))
            found = [job.parent for job in jobs] if Path(word, SWEEP).exists() else [Path(word)]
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


def versions(path: Path, count: int, device: Device, warn: Warn) -> dict[str, "Trained"]:
    """Returns, by name, a run's last policy and earlier ones from its pool and its checkpoints."""
    from shapewright.runtime import checkpoints
    from shapewright.runtime.learning.trained import Trained

    source = Source.at(path)
    last, plan = checkpoints.of_run(source.weights, warn), source.plan(device)
    newest = last["team"]["frames"]
    earlier: dict[int, Path | Mapping[str, Any]] = {}
    if source.weights.is_dir():
        earlier = {each["frames"]: each for each in last.get("pool", ())}
        earlier |= {int(each.stem): each for each in checkpoints.listed(source.weights)}
    found = {}
    for frames in _spread([each for each in earlier if each < newest], newest, count - 1):
        state = (
            checkpoints.read(each)["team"] if isinstance(each := earlier[frames], Path) else each
        )
        found[f"{path}@{frames}"] = Trained(plan, state)
    return found | {f"{path}@{newest}" if found else str(path): Trained(plan, last["team"])}


def _spread(frames: Collection[int], end: int, count: int) -> list[int]:
    """Returns up to `count` of the frames, as near as can be to even steps from the first on."""
    left, first, count = set(frames), min(frames, default=0), min(count, len(frames))
    for place in range(count):
        wanted = first + (end - first) * place / count
        left.remove(min(left, key=lambda each: abs(each - wanted)))
    return sorted(set(frames) - left)


def policies_of(
    name: str, runs: "Borrowed", plan: Plan, groups: Sequence[str], *, sample: bool
) -> Iterator[FixedPlan]:
    """Yields an entrant's policy for each of the groups that it can play, or raises a Fault."""
    for group in groups if name not in runs else ():
        script = None if name == _RANDOM else Call(target=name, args={}, key=name)
        yield FixedPlan(
            type="scripted" if script else "random", key=name, group=group, script=script
        )
    if name not in runs:
        return
    if not (learnt := [group for group in groups if group in runs[name].state["learners"]]):
        raise Fault(CANNOT_SEAT(f"`{name}` has no policy for {listing(groups, 'or')}"))
    for group in learnt:
        frozen = {"run": name, "run_group": group, "sample": sample}
        fixed = FixedPlan(type="frozen", key=name, group=group, **frozen)
        try:
            refuse_unfit_frozen(plan, fixed, runs[name].plan)
        except Fault as fault:
            raise Fault(*(replace(each, keys=()) for each in fault.diagnostics)) from None
        yield fixed
