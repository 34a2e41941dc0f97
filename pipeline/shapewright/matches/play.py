"""Plays a match in the env of the first run, and writes `matches.csv`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.checker.opponents import BAD_ASSIGNMENT
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.matches.entrants import (
    MatchArgument,
    by_loan_name,
    load_snapshots,
    parse_arguments,
    policies_of,
)
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import runtime_imported
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.reopening import load_config
from shapewright.runs.source_runs import SourceRun, load_source_runs, named_runs
from shapewright.runs.trained import PolicySource
from shapewright.shapes.batches import agent_axes

if TYPE_CHECKING:
    from shapewright.acting.opponents.matches import Games
    from shapewright.learning.trained import Trained
    from shapewright.reporting.matches import Pairing

_SNAPSHOTS_OF_ONE_RUN, _MAX_PAIRINGS, _MAX_EPISODES = 5, 5000, 10**6


class Match(NamedTuple):
    """The results of a match, and the file that they were written to."""

    pairings: list["Pairing"]
    file: Path


def play_match(
    arguments: Sequence[MatchArgument],
    warn: Warn,
    *,
    episodes: int,
    snapshots: int | None,
    greedy: bool,
    out: Path | None,
    allow_other_wrappers: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Match:
    """Plays every pairing. Calls `on_progress` with the pairings played and their upper bound."""
    paths, baselines, overrides = parse_arguments(arguments, warn)
    if episodes > _MAX_EPISODES:
        raise Fault(BAD_ASSIGNMENT(f"a pairing may have {_MAX_EPISODES:,} episodes at most"))
    folder = RunFolder.of(paths[0])
    source = PolicySource.untrained(load_config(folder, overrides), folder.plan(), warn)
    with runtime_imported():
        from shapewright.acting.opponents.assignments import Opponents
        from shapewright.acting.opponents.matches import play_all
        from shapewright.reporting import matches
    players = [
        (RunFolder.of(path).outcome().wandb_id, path.name if path.is_file() else "")
        for path in paths
    ]
    subject = repr(("match", players, baselines, overrides, episodes, snapshots, greedy))
    output = _results_file(out, _common_folder(paths) / matches.MATCHES, subject)

    count = snapshots or (_SNAPSHOTS_OF_ONE_RUN if len(paths) == 1 else 1)
    device, current = source.plan.device, source.config.value("code") == "current"
    refuse_other_variables(source.config, folder.provenance(), warn)
    runs: dict[str, Trained] = {}
    for path in paths:
        runs |= load_snapshots(path, SourceRun.at(path, current=current), count, device, warn)
    names = [*runs, *baselines]
    trained_groups = {group for run in runs.values() for group in run.state["learners"]}
    plan, groups = _without_learners(
        source.plan, source.plan.groups if baselines else trained_groups
    )
    plan = plan.for_envs(min(plan.envs, episodes))
    with source.config.locating():
        borrowed = load_source_runs(source.config, named_runs(plan.policies), device, warn)
        opponents = Opponents(plan, {**borrowed, **by_loan_name(runs)}, groups)
        sides = opponents.open_sides
        total = _count_pairings(len(names), len(sides))
        sample = False if greedy else "if_stochastic"
        options = {"sample": sample, "allow_other_wrappers": allow_other_wrappers}
        planned = [
            policies_of(name, runs.get(name), plan, sides.groups, **options) for name in names
        ]
        entrants = [{p.group: opponents.entrant(p) for p in policies} for policies in planned]
        played = []
        for games in play_all(plan, opponents, entrants, episodes, source.warn):
            played.append(games)
            on_progress(len(played), total)
    unrated = _pairings(played, names, sides.names, are_symmetric=len(sides.groups) == 1)
    pairings = matches.with_ratings(list(unrated))
    if not pairings:
        raise Fault(BAD_ASSIGNMENT("no two of these players fill all sides", help="add `random`"))
    output.write(matches.as_csv(pairings).encode(errors="backslashreplace"))
    return Match(pairings, output.path)


def _results_file(out: Path | None, default: Path, subject: str) -> Output:
    """Returns the output file. Only a repeat of the same match replaces an existing file."""
    output = Output(out, subject) if out else Output(default, subject).or_numbered()
    output.require_free()
    if output.path.suffix != ".csv" or not os.access(output.path.absolute().parent, os.W_OK):
        fix = "name a `.csv` file in a folder that is there"
        raise Fault(FOLDER_UNUSABLE(f"`{output.path}` cannot be written", help=fix))
    return output


def _common_folder(paths: Iterable[Path]) -> Path:
    """Returns the runs' common parent, or the working directory if that is inside the parent."""
    common = Path(os.path.commonpath([RunFolder.of(path).path.resolve() for path in paths]))
    return Path() if Path.cwd().is_relative_to(common) else common


def _without_learners(host: Plan, playable: Collection[str]) -> tuple[Plan, list[str]]:
    """Returns the Plan for the match, and the groups that the entrants control.

    Fixed policies of single agents stay, unless that would leave the entrants only one agent.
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
    """Yields a row for each pair and side. Symmetric sides also get one combined row."""
    from shapewright.reporting.grouping import group_by
    from shapewright.reporting.matches import ALL_SEATS, pairing

    by_pair = group_by(played, lambda games: (names[games.player], names[games.opponent]))
    for pair, results in by_pair.items():
        by_side = {sides[games.side]: [games] for games in results}
        if are_symmetric:
            by_side[ALL_SEATS] = results
        for side, games in by_side.items():
            yield pairing(*pair, side, [g.returns for g in games], [g.outcomes for g in games])
