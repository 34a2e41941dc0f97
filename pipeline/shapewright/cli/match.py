"""The command `shapewright match`, which plays trained policies against each other."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress
from rich.text import Text

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.usage import parser_for, positive
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import abridged, counted
from shapewright.matches.play import play_match

if TYPE_CHECKING:
    from shapewright.reporting.matches import Pairing

_DESCRIPTION = (
    "Plays every pairing from every seat, in the first run's env. A player is a run, a checkpoint, "
    "every job of a sweep, `random`, or a script as `module.function`."
)


def main(argv: Sequence[str]) -> int:
    parser = parser_for("match", _DESCRIPTION, "RUN_DIR ...", presets=False)
    parser.add_argument("--episodes", type=positive, default=100, help="for each pairing and seat")
    parser.add_argument(
        "--snapshots",
        type=positive,
        help="policies to take from each run, from early to last (default: 5 for a "
        "single run, or else only the last)",
    )
    parser.add_argument("--greedy", action="store_true", help="take the most likely actions")
    parser.add_argument(
        "--allow-other-wrappers",
        action="store_true",
        help="allow `env.wrappers` that differ from those a run was trained with",
    )
    parser.add_argument("--out", "-o", type=Path, help="default: `matches.csv` above the runs")
    args = parser.parse_intermixed_args(argv)
    if not args.words:
        parser.error("name a run's folder")
    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("playing", total=None)
        match = play_match(
            args.words,
            warn,
            episodes=args.episodes,
            snapshots=args.snapshots,
            greedy=args.greedy,
            out=args.out,
            allow_other_wrappers=args.allow_other_wrappers,
            on_progress=lambda done, total: progress.update(task, completed=done, total=total),
        )
    console().print(*_tables(match.pairings), sep="\n")
    print(f"{counted(args.episodes, 'episode')} a pairing and seat: {printable(str(match.file))}")
    return 0


def _tables(pairings: Sequence["Pairing"]) -> Iterator[Text]:
    """Yields the result tables. Columns are headed by row numbers, because names may be long."""
    from shapewright.reporting.matches import ALL_SEATS, is_complete, players, shown_seats, tables

    names = players(pairings)
    seats = dict.fromkeys(row.seat for row in pairings if row.seat != ALL_SEATS)
    yield Text(printable(f"The seats are {', '.join(abridged(list(seats)))}."))
    if not (complete := is_complete(pairings)):
        yield Text("A run plays only the groups that it has learnt. Other pairings have a dash.")
    yield Text()
    for seat, table in ((s, table) for s in shown_seats(pairings) for table in tables(pairings, s)):
        number_format = ".1%" if table.is_rate else ".2f"
        yield Text(printable(f"{seat}: the row's {table.title}, with its 95% interval"), "bold")
        rows = [["", "with", *(str(number) for number in range(1, len(names) + 1))]]
        for number, name in enumerate(names, 1):
            cells = [table.cells.get((name, other)) for other in names]
            rows.append([str(number), name, *(_cell(cell, number_format) for cell in cells)])
        yield from (*aligned(rows, "  "), Text())
    ratings = {row.player: row.rating for row in pairings if row.rating is not None}
    if ratings:
        ranked = sorted(ratings, key=ratings.__getitem__, reverse=True)
        yield Text("Ratings: 400 points more are odds of 10 to 1", "bold")
        yield from (*aligned([[f"{ratings[name]:+6.0f}", name] for name in ranked], "  "), Text())
    else:
        cause = "no player has beaten another" if complete else "not all have played every seat"
        yield Text(f"There are no ratings, since {cause}.")


def _cell(cell: tuple[float, float | None, float | None] | None, spec: str) -> str:
    if cell is None:
        return "-"
    mean, low, high = cell
    return f"{mean:{spec}}" + ("" if low is None else f" [{low:{spec}}, {high:{spec}}]")
