"""The commands that use trained policies: `shapewright eval`, `export`, `record` and `match`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress
from rich.text import Text

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.progress import evaluation_lines
from shapewright.cli.usage import file_and_overrides, folder_and_overrides, parser_for, positive
from shapewright.config import Loader
from shapewright.config.snapshot import as_flow_yaml
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import abridged, counted
from shapewright.matches.play import MatchOptions, play_match
from shapewright.preflight.checking import split
from shapewright.runs.exporting import export_policy
from shapewright.runs.pools import finished_runs
from shapewright.runs.saved_evaluations import SavedEvaluation, evaluation_settings
from shapewright.runs.trained import PolicySource
from shapewright.tracking.run_files import OUTCOME
from shapewright.tracking.scores import FIXED

if TYPE_CHECKING:
    from shapewright.reporting.matches import Pairing

_GIF = Path("video.gif")
"""Marks a `--video` without a file name. The video then goes into the run's folder."""
_MATCH_HELP = (
    "Plays every pairing from every seat, in the first run's env. A player is a run, a checkpoint, "
    "every job of a sweep, `random`, or a script as `module.function`."
)


def evaluate(argv: Sequence[str]) -> int:
    description = "Evaluates a run's last checkpoint, or a named one. `seed=N` gives new episodes."
    parser = parser_for("eval", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument("--episodes", type=positive, help="default: `eval.episodes`")
    _add_sampling_flags(parser)
    text = "record an episode, and upload it to W&B if in use (default: RUN_DIR/video.gif)"
    parser.add_argument("--video", type=Path, nargs="?", const=_GIF, metavar="FILE.gif", help=text)
    text = (
        "store the result in the run, for `report`; a sweep's or study's folder means all its runs"
    )
    parser.add_argument("--save", nargs="?", const="saved", metavar="NAME", help=text)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    args = parser.parse_intermixed_args(argv)
    if args.video and args.video.suffix != ".gif":
        parser.error("`--video` takes a name that ends in `.gif`, or comes last with none")
    if args.save and "=" in args.save:
        parser.error("`--save` takes a name, or comes last with none")
    path, overrides = folder_and_overrides(parser, args.words)
    runs = finished_runs(path) if args.save and not (path / OUTCOME).exists() else []
    if runs and args.video not in (None, _GIF):
        parser.error("several runs cannot share one video's file")
    for run in runs or [path]:
        if runs and args.format == "text":
            print(printable(f"{run.relative_to(path)}:"))
        _evaluate_run(run, overrides, args)
    return 0


def _evaluate_run(path: Path, overrides: Sequence[str], args: Namespace) -> None:
    source = PolicySource.trained(path, overrides, warn)
    settings = evaluation_settings(overrides, args.episodes, args.sample)
    saved = SavedEvaluation(source, args.save, path, settings) if args.save else None
    video = args.video and source.video_file(None if args.video is _GIF else args.video)
    with source.config.locating():
        evaluation, metrics = source.evaluation(args.episodes, sample=args.sample)
        count = counted(int(metrics["episodes"]), "episode")
        lines = [f"After {metrics['frames']:,} frames, over {count}:"]
        for group, episodes in evaluation.groups.items():
            has_fixed = f"eval/{group}/{FIXED}/return" in metrics
            means = episodes.returns.masked_fill(episodes.is_fixed & has_fixed, nan).nanmean(1)
            means = means[~means.isnan()]
            if (name := f"eval/{group}/return") in metrics:
                spread = f"from {means.min():.2f} to {means.max():.2f}"
                lines.append(f"{name}: {metrics[name]:.2f}, {spread}")
        lines += evaluation_lines(source.plan, metrics)
        if saved:
            saved.write(metrics)
            lines.append(f"saved as {saved.output.path}")
        print(json.dumps(metrics, indent=1) if args.format == "json" else "\n  ".join(lines))
        if video:
            steps = source.write_video(video, sample=evaluation.sampled)
            source.send_to_wandb(video.path, warn)
            if args.format == "text":
                print(f"  video of {counted(steps, 'step')}: {video.path}")


def export(argv: Sequence[str]) -> int:
    description = "Writes a group's policy, with its transforms, for ONNX or torch.export."
    parser = parser_for("export", description, "RUN_DIR or CHECKPOINT", presets=False)
    out_help = "an .onnx or .pt2 file (default: RUN_DIR/policy.onnx)"
    parser.add_argument("--out", type=Path, metavar="FILE", help=out_help)
    parser.add_argument("--group", help="the group to export, if the run has several")
    _add_sampling_flags(parser)
    args = parser.parse_intermixed_args(argv)

    source = PolicySource.trained(*folder_and_overrides(parser, args.words), warn)
    with source.config.locating():
        file = export_policy(source, args.out, args.group, sample=args.sample)
    rows = [
        [role, name, f"[{', '.join(['batch', *map(str, spec.axes[1:])])}]", spec.dtype]
        for role, specs in (("input", file.inputs), ("output", file.outputs))
        for name, spec in specs.items()
    ]
    acts = "It samples its actions." if file.samples else "It takes greedy actions."
    console().print(f"Wrote {file.path}", *aligned(rows, "  "), acts, sep="\n")
    if file.wrappers:
        rows = [[w["target"], as_flow_yaml(w["args"]) if w["args"] else ""] for w in file.wrappers]
        heading = "It needs these `env.wrappers` around the env, innermost first:"
        console().print(heading, *aligned(rows, "  "), sep="\n")
    return 0


def record(argv: Sequence[str]) -> int:
    description = "Writes a policy's episodes as a dataset. Random play needs only a config."
    parser = parser_for("record", description, "RUN_DIR, or FILE with --random")
    parser.add_argument("--episodes", type=positive, default=32, help="default: 32")
    parser.add_argument("--out", "-o", type=Path, help="default: [RUN_DIR/]dataset.json")
    parser.add_argument("--seed", type=lambda text: abs(int(text)), help="default: `seed=N`, or 0")
    choice = parser.add_mutually_exclusive_group()
    for name, text in [("greedy", "take greedy actions"), ("random", "play at random")]:
        choice.add_argument(f"--{name}", dest="policy", action="store_const", const=name, help=text)
    args = parser.parse_intermixed_args(argv)

    is_run = any(path.is_dir() or path.suffix == ".pt" for path in split(args.words)[0])
    if args.policy == "random" and not is_run:
        file, overrides = file_and_overrides(parser, args.words, args.config_dir)
        source = PolicySource.untrained(Loader(file, args.config_dir).compose(overrides), warn=warn)
    else:
        source = PolicySource.trained(*folder_and_overrides(parser, args.words), warn)
    out = args.out or Path(source.folder.path if source.folder else "", "dataset.json")
    is_overridden = any(word.lstrip("+").startswith("seed=") for word in args.words)
    default_seed = source.plan.seed if is_overridden else 0
    seed = default_seed if args.seed is None else args.seed
    with source.config.locating():
        steps = source.record(out, args.episodes, seed, policy=args.policy or "sampled")
    print(f"Wrote {counted(args.episodes, 'episode')}, {counted(steps, 'step')}, to {out}")
    return 0


def _add_sampling_flags(parser: ArgumentParser) -> None:
    """Adds `--sample` and `--greedy`. `args.sample` is then True, False, or None for neither."""
    add = partial(parser.add_mutually_exclusive_group().add_argument, dest="sample", default=None)
    add("--sample", action="store_true", help="sample actions (default: whichever scored better)")
    add("--greedy", action="store_false", help="take the most likely actions")


def match(argv: Sequence[str]) -> int:
    parser = parser_for("match", _MATCH_HELP, "RUN_DIR ...", presets=False)
    parser.add_argument("--episodes", type=positive, default=100, help="for each pairing and seat")
    snapshots_help = "policies to take from each run, from early to last"
    snapshots_help += " (default: 5 for a single run, or else only the last)"
    parser.add_argument("--snapshots", type=positive, help=snapshots_help)
    parser.add_argument("--greedy", action="store_true", help="take the most likely actions")
    wrappers_help = "allow `env.wrappers` that differ from those a run was trained with"
    parser.add_argument("--allow-other-wrappers", action="store_true", help=wrappers_help)
    parser.add_argument("--out", "-o", type=Path, help="default: `matches.csv` above the runs")
    args = parser.parse_intermixed_args(argv)
    if not args.words:
        parser.error("name a run's folder")
    options = MatchOptions(*(getattr(args, name) for name in MatchOptions._fields))
    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("playing", total=None)
        results = play_match(args.words, options, warn, partial(progress.update, task))
    console().print(*_match_tables(results.pairings), sep="\n")
    print(printable(f"{counted(args.episodes, 'episode')} a pairing and seat: {results.file}"))
    return 0


def _match_tables(pairings: Sequence["Pairing"]) -> Iterator[Text]:
    """Yields the lines of a match's player-by-opponent result tables, and then of its ratings."""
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
