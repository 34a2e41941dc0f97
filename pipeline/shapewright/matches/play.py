"""Plays runs, their snapshots, random play and scripts against each other, in every pairing."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
from shapewright.outputs import Output
from shapewright.plan import Device, FixedPlan, Plan
from shapewright.preflight.checking import split
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.importing import runtime_imported
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.reopening import load_config
from shapewright.runs.source_runs import SourceRun, load_source_runs, named_runs
from shapewright.runs.trained import PolicySource
from shapewright.shapes.batches import agent_axes
from shapewright.tracking.run_files import OUTCOME, is_checkpoint, list_checkpoints

if TYPE_CHECKING:
    from shapewright.acting.opponents.matches import Games
    from shapewright.learning.learners import Trained
    from shapewright.reporting.matches import Pairing

_SNAPSHOTS_OF_ONE_RUN, _MAX_PAIRINGS, _MAX_EPISODES = 5, 5000, 10**6
Progress = Callable[..., None] | None
"""A progress-bar callback, called with `completed=` pairings played, of at most `total=`."""
_RANDOM, _KEY = "random", "match"
MatchArgument = str | Path | Callable[..., object]


class Match(NamedTuple):
    """The results of a match, and the file that they were written to."""

    pairings: list["Pairing"]
    file: Path


class MatchOptions(NamedTuple):
    """The options of `shapewright match`."""

    episodes: int
    snapshots: int | None
    greedy: bool
    out: Path | None
    allow_other_wrappers: bool


def play_match(
    arguments: Sequence[MatchArgument], options: MatchOptions, warn: Warn, progress: Progress = None
) -> Match:
    """Plays every pair of the runs, scripts or `random` in `arguments`, and writes a CSV file."""
    episodes, snapshots, greedy, out, allow_other_wrappers = options
    paths, baselines, overrides = _parse_arguments(arguments, warn)
    if episodes > _MAX_EPISODES:
        raise Fault(BAD_ASSIGNMENT(f"a pairing may have {_MAX_EPISODES:,} episodes at most"))
    folder = RunFolder.of(paths[0])
    source = PolicySource.untrained(load_config(folder, overrides), folder.plan(), warn)
    with runtime_imported():
        from shapewright.acting.opponents.assignments import Opponents
        from shapewright.acting.opponents.matches import play_all
        from shapewright.reporting import matches
    players = [(RunFolder.of(p).outcome().wandb_id, p.name if p.is_file() else "") for p in paths]
    subject = repr(("match", players, baselines, overrides, episodes, snapshots, greedy))
    output = _results_file(out, _common_folder(paths) / matches.MATCHES, subject)

    count = snapshots or (_SNAPSHOTS_OF_ONE_RUN if len(paths) == 1 else 1)
    device, current = source.plan.device, source.config.value("code") == "current"
    refuse_other_variables(source.config, folder.provenance(), warn)
    runs: dict[str, Trained] = {}
    for path in paths:
        runs |= _load_snapshots(path, SourceRun.at(path, current=current), count, device, warn)
    names = [*runs, *baselines]
    trained_groups = {group for run in runs.values() for group in run.state["learners"]}
    playable = source.plan.groups if baselines else trained_groups
    plan, groups = _without_learners(source.plan, playable)
    plan = plan.for_envs(min(plan.envs, episodes))
    with source.config.locating():
        source_runs = dict(load_source_runs(source.config, named_runs(plan.policies), device, warn))
        for name, run in runs.items():
            source_runs[FixedPlan(type="frozen", key=_KEY, group="", run=name).source_key] = run
        opponents = Opponents(plan, source_runs, groups)
        sides = opponents.open_sides
        total = _count_pairings(len(names), len(sides))
        sample = False if greedy else "if_stochastic"
        fields = {"sample": sample, "allow_other_wrappers": allow_other_wrappers}
        planned = [_policies_of(n, runs.get(n), plan, sides.groups, **fields) for n in names]
        entrants = [{p.group: opponents.entrant(p) for p in policies} for policies in planned]
        played = []
        for games in play_all(plan, opponents, entrants, episodes, source.warn):
            played.append(games)
            if progress:
                progress(completed=len(played), total=total)
    unrated = _pairings(played, names, sides.names, are_symmetric=len(sides.groups) == 1)
    pairings = matches.with_ratings(list(unrated))
    if not pairings:
        raise Fault(BAD_ASSIGNMENT("no two of these players fill all sides", help="add `random`"))
    output.write(matches.as_csv(pairings).encode(errors="backslashreplace"))
    return Match(pairings, output.path)


def _results_file(out: Path | None, default: Path, subject: str) -> Output:
    """Returns the CSV file for a match's results. It overwrites only the same match's results."""
    output = Output(out, subject) if out else Output(default, subject).or_numbered()
    output.require_free()
    if output.path.suffix != ".csv" or not os.access(output.path.absolute().parent, os.W_OK):
        fix = "name a `.csv` file in a folder that is there"
        raise Fault(FOLDER_UNUSABLE(f"`{output.path}` cannot be written", help=fix))
    return output


def _common_folder(paths: Iterable[Path]) -> Path:
    """Returns the folder that holds all the runs, or the working directory if that is within it."""
    common = Path(os.path.commonpath([RunFolder.of(path).path.resolve() for path in paths]))
    return Path() if Path.cwd().is_relative_to(common) else common


def _without_learners(host: Plan, playable: Collection[str]) -> tuple[Plan, list[str]]:
    """Returns the Plan for a match in the `host` run's env, and the groups that contestants play.

    An agent keeps its fixed policy, unless fewer than two agents would be left to the contestants.
    """
    groups = [group for group in host.groups if group in playable]
    outside = [policy for policy in host.policies if policy.group not in groups]
    inside = [p for p in host.policies if p.group in groups and p.group in host.learning]
    agents = sum(agent_axes(host.specs("env"))[group].size for group in groups)
    kept = (*outside, *inside) if agents - len(inside) >= 2 else tuple(outside)
    return host.model_copy(update={"policies": kept, "learning": {}}), groups


def _count_pairings(players: int, sides: int) -> int:
    if sides < 2:
        fix = "add a player for the other side, such as `random`, or use `shapewright eval`"
        raise Fault(BAD_ASSIGNMENT("a match needs two sides, and these players have one", help=fix))
    if (total := players**2 * sides) > _MAX_PAIRINGS:
        message = f"{players:,} players on {sides:,} sides make {total:,} pairings"
        raise Fault(BAD_ASSIGNMENT(f"{message}, and a match may have {_MAX_PAIRINGS:,}"))
    return total


def _pairings(
    played: Sequence["Games"], names: Sequence[str], sides: Sequence[str], *, are_symmetric: bool
) -> Iterator["Pairing"]:
    """Yields match results per player, opponent and side, also pooled over symmetric sides."""
    from shapewright.reporting.grouping import group_by
    from shapewright.reporting.matches import ALL_SEATS, pairing

    by_pair = group_by(played, lambda games: (names[games.player], names[games.opponent]))
    for pair, results in by_pair.items():
        by_side = {sides[games.side]: [games] for games in results}
        if are_symmetric:
            by_side[ALL_SEATS] = results
        for side, games in by_side.items():
            yield pairing(*pair, side, [g.returns for g in games], [g.outcomes for g in games])


def _parse_arguments(
    arguments: Sequence[MatchArgument], warn: Warn
) -> tuple[list[Path], list[str], list[str]]:
    """Splits arguments into run paths, untrained players (`random` or scripts), and overrides."""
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
    return list(paths.values()), list(dict.fromkeys(baselines)), overrides


def _jobs(sweep: Path, warn: Warn) -> Iterator[Path]:
    for outcome in sorted(sweep.glob(f"*/{OUTCOME}"), key=lambda path: (len(str(path)), path)):
        if list_checkpoints(RunFolder(job := outcome.parent).checkpoints):
            yield job
        else:
            warn(CHECKPOINT_FAILED(f"`{job}` has no checkpoint, so it does not play").as_warning())


def _load_snapshots(
    path: Path, source: SourceRun, count: int, device: Device, warn: Warn
) -> dict[str, "Trained"]:
    """Loads a run's last policy and up to `count - 1` earlier ones, named like `PATH@FRAMES`."""
    from shapewright.backend import checkpoints
    from shapewright.learning.learners import Trained

    last, plan = checkpoints.of_run(source.weights, warn), source.plan(device)
    newest = last["team"]["frames"]
    earlier: dict[int, Path | Mapping[str, Any]] = {}
    if source.weights.is_dir():
        earlier = {snapshot["frames"]: snapshot for snapshot in last.get("pool", ())}
        files = filter(is_checkpoint, list_checkpoints(source.weights))
        earlier |= {int(file.stem): file for file in files}
    policies = {}
    for frames in _spread([frames for frames in earlier if frames < newest], newest, count - 1):
        snapshot = earlier[frames]
        state = checkpoints.read(snapshot)["team"] if isinstance(snapshot, Path) else snapshot
        policies[f"{path}@{frames}"] = Trained(plan, state)
    is_final = source.weights.is_file() or newest >= source.stored.total_frames
    name = str(path) if is_final and not policies else f"{path}@{newest}"
    return policies | {name: Trained(plan, last["team"])}


def _spread(frames: Collection[int], end: int, count: int) -> list[int]:
    """Picks up to `count` of the checkpoints' frame counts, evenly spaced from first to `end`."""
    unused, first, count = set(frames), min(frames, default=0), min(count, len(frames))
    for step in range(count):
        ideal = first + (end - first) * step / count
        unused.remove(min(unused, key=lambda candidate: abs(candidate - ideal)))
    return sorted(set(frames) - unused)


def _policies_of(
    name: str, run: "Trained | None", plan: Plan, groups: Sequence[str], **options: Any
) -> list[FixedPlan]:
    """Returns how contestant `name` plays each group it can: by `run`, a script, or at random.

    `options` are extra fields for the FixedPlan of a trained `run`.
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
