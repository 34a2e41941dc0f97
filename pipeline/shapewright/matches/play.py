"""A match: has its entrants play in the first run's env, and writes `matches.csv`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.checker.opponents import CANNOT_SEAT
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.matches.entrants import Word, as_loans, policies_of, read_entry, versions
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import runtime_imported
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.source_runs import Source, borrow, named_runs
from shapewright.runs.trained import PolicySource
from shapewright.shapes.batches import agent_axes

if TYPE_CHECKING:
    from shapewright.acting.opponents.matches import Games
    from shapewright.learning.trained import Trained
    from shapewright.reporting.matches import Pairing

_SNAPSHOTS_OF_ONE_RUN, _MOST_PAIRINGS, _MOST_EPISODES = 5, 5000, 10**6


class Match(NamedTuple):
    """The results of a match, and the file that has them."""

    pairings: list["Pairing"]
    file: Path


def play_match(
    words: Sequence[Word],
    warn: Warn,
    *,
    episodes: int,
    snapshots: int | None,
    greedy: bool,
    out: Path | None,
    allow_other_wrappers: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Match:
    """`on_progress` is told how many pairings have been played, and how many there may be."""
    paths, others, overrides = read_entry(words, warn)
    if episodes > _MOST_EPISODES:
        raise Fault(CANNOT_SEAT(f"a pairing may have {_MOST_EPISODES:,} episodes at most"))
    folder = RunFolder.of(paths[0])
    source = PolicySource.untrained(folder.config(overrides), folder.plan(), warn)
    with runtime_imported():
        from shapewright.acting.opponents.matches import play_all
        from shapewright.acting.opponents.seatings import Opponents
        from shapewright.reporting import matches
    players = [
        (RunFolder.of(path).outcome().wandb_id, path.name if path.is_file() else "")
        for path in paths
    ]
    subject = repr(("match", players, others, overrides, episodes, snapshots, greedy))
    output = _results_file(out, _above(paths) / matches.MATCHES, subject)

    count = snapshots or (_SNAPSHOTS_OF_ONE_RUN if len(paths) == 1 else 1)
    device, current = source.plan.device, source.config.value("code") == "current"
    refuse_other_variables(source.config, folder.provenance(), warn)
    runs: dict[str, Trained] = {}
    for path in paths:
        runs |= versions(path, Source.at(path, current=current), count, device, warn)
    names = [*runs, *others]
    learnt = {group for run in runs.values() for group in run.state["learners"]}
    plan, groups = _without_learners(source.plan, source.plan.groups if others else learnt)
    plan = plan.for_envs(min(plan.envs, episodes))
    with source.config.locating():
        borrowed = borrow(source.config, named_runs(plan.policies), device, warn)
        opponents = Opponents(plan, {**borrowed, **as_loans(runs)}, groups)
        sides = opponents.open_sides
        total = _count_pairings(len(names), len(sides))
        sample = False if greedy else "if_stochastic"
        options = {"sample": sample, "allow_other_wrappers": allow_other_wrappers}
        planned = [
            policies_of(name, runs.get(name), plan, sides.groups, **options) for name in names
        ]
        entrants = [{each.group: opponents.entrant(each) for each in own} for own in planned]
        played = []
        for games in play_all(plan, opponents, entrants, episodes, source.warn):
            played.append(games)
            on_progress(len(played), total)
    pairings = matches.rated(
        list(_pairings(played, names, sides.names, are_alike=len(sides.groups) == 1))
    )
    if not pairings:
        raise Fault(CANNOT_SEAT("no two of these players fill all sides", help="add `random`"))
    output.write(matches.as_csv(pairings).encode(errors="backslashreplace"))
    return Match(pairings, output.path)


def _results_file(out: Path | None, default: Path, subject: str) -> Output:
    """Only a repeat of the same match replaces a file. Another match's default gets a number."""
    output = Output(out, subject) if out else Output(default, subject).or_numbered()
    output.require_free()
    if output.path.suffix != ".csv" or not os.access(output.path.absolute().parent, os.W_OK):
        fix = "name a `.csv` file in a folder that is there"
        raise Fault(FOLDER_UNUSABLE(f"`{output.path}` cannot be written", help=fix))
    return output


def _above(paths: Iterable[Path]) -> Path:
    """Returns the folder that holds all the runs, or the working one if it would lie above that."""
    common = Path(os.path.commonpath([RunFolder.of(path).path.resolve() for path in paths]))
    return Path() if Path.cwd().is_relative_to(common) else common


def _without_learners(host: Plan, playable: Collection[str]) -> tuple[Plan, list[str]]:
    """Returns the Plan to play by, and the groups that the entrants take over in it.

    Single agents' fixed policies stay, unless that would leave fewer than two seats.
    """
    groups = [group for group in host.groups if group in playable]
    outside = [each for each in host.policies if each.group not in groups]
    inside = [
        each for each in host.policies if each.group in groups and each.group in host.learning
    ]
    seats = sum(agent_axes(host.specs("env"))[group].size for group in groups)
    kept = (*outside, *inside) if seats - len(inside) >= 2 else tuple(outside)
    return host.model_copy(update={"policies": kept, "learning": {}}), groups


def _count_pairings(players: int, sides: int) -> int:
    if sides < 2:
        fix = "add a player for the other side, such as `random`, or use `shapewright eval`"
        raise Fault(CANNOT_SEAT("a match needs two sides, and these players have one", help=fix))
    if (total := players**2 * sides) > _MOST_PAIRINGS:
        message = f"{players:,} players on {sides:,} sides make {total:,} pairings"
        raise Fault(CANNOT_SEAT(f"{message}, and a match may have {_MOST_PAIRINGS:,}"))
    return total


def _pairings(
    played: Sequence["Games"], names: Sequence[str], seats: Sequence[str], *, are_alike: bool
) -> Iterator["Pairing"]:
    """Seats that `are_alike`, as one group's are, also have a row for all of them together."""
    from shapewright.reporting.grouping import grouped
    from shapewright.reporting.matches import ALL_SEATS, pairing

    by_pair = grouped(played, lambda games: (names[games.player], names[games.opponent]))
    for pair, own in by_pair.items():
        lots = {seats[each.side]: [each] for each in own} | ({ALL_SEATS: own} if are_alike else {})
        for seat, lot in lots.items():
            yield pairing(*pair, seat, [g.returns for g in lot], [g.outcomes for g in lot])
