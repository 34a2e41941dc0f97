"""The command `shapewright eval`, which scores and films a trained policy."""

import json
from collections.abc import Sequence
from math import nan
from pathlib import Path

from shapewright.cli.output import (
    added_metrics,
    against_fixed,
    cut_episodes,
    team_returns,
    warn,
    way_of_acting,
)
from shapewright.cli.usage import folder_and_overrides, parser_for, positive
from shapewright.diagnostics.wording import counted
from shapewright.runs.trained import PolicySource
from shapewright.tracking.scores import FIXED

_IN_THE_RUN = Path("video.gif")


def main(words: Sequence[str]) -> int:
    description = (
        "Scores a run's last checkpoint, or the one that is named, on its own episodes or `seed=N`."
    )
    parser = parser_for("eval", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument("--episodes", type=positive, help="by default, `eval.episodes`")
    way = parser.add_mutually_exclusive_group()
    for name, text in [("sample", "sample actions"), ("greedy", "take the most likely actions")]:
        text += "; by default, whichever the run found better"
        way.add_argument(
            f"--{name}", dest="sample", action="store_const", const=name == "sample", help=text
        )
    parser.add_argument(
        "--video",
        type=Path,
        nargs="?",
        const=_IN_THE_RUN,
        metavar="FILE.gif",
        help="film an episode, also for W&B; by default to RUN_DIR/video.gif",
    )
    parser.add_argument("--format", choices=["text", "json"], default="text")
    given = parser.parse_intermixed_args(words)
    if given.video and given.video.suffix != ".gif":
        parser.error("`--video` takes a name that ends in `.gif`, or comes last with none")
    path, overrides = folder_and_overrides(parser, given.words)

    source = PolicySource.trained(path, overrides, warn)
    video = given.video and source.video_file(None if given.video is _IN_THE_RUN else given.video)
    with source.config.locating():
        evaluation, found = source.evaluation(given.episodes, sample=given.sample)
        lines = [
            f"After {found['frames']:,} frames, over {counted(int(found['episodes']), 'episode')}:"
        ]
        for group, episodes in evaluation.groups.items():
            is_apart = f"eval/{group}/{FIXED}/return" in found
            means = episodes.returns.masked_fill(episodes.is_fixed & is_apart, nan).nanmean(1)
            means = means[~means.isnan()]
            if (name := f"eval/{group}/return") in found:
                spread = f"from {means.min():.2f} to {means.max():.2f}"
                lines.append(f"  {name}: {found[name]:.2f}, {spread}")
        lines += way_of_acting(source.plan, found) + team_returns(source.plan, found.get, "eval/")
        lines += against_fixed(source.plan, found.get, "eval/")
        lines += [
            f"  {name}: {found[name]:.3g}" for name in added_metrics(source.plan, found, "eval/")
        ]
        lines += cut_episodes(found)
        print(json.dumps(found, indent=1) if given.format == "json" else "\n".join(lines))
        if video:
            steps = source.film(video, sample=evaluation.sampled)
            source.send_to_wandb(video.path, warn)
            if given.format == "text":
                print(f"  video of {counted(steps, 'step')}: {video.path}")
    return 0
