"""The command `shapewright eval`, which evaluates a trained policy and records videos."""

import json
from collections.abc import Sequence
from math import nan
from pathlib import Path

from shapewright.cli.output import warn
from shapewright.cli.summary import evaluation_lines
from shapewright.cli.usage import add_sampling_flags, folder_and_overrides, parser_for, positive
from shapewright.diagnostics.wording import counted
from shapewright.runs.trained import PolicySource
from shapewright.tracking.scores import FIXED

_DEFAULT_VIDEO = Path("video.gif")


def main(argv: Sequence[str]) -> int:
    description = "Evaluates a run's last checkpoint, or a named one. `seed=N` gives new episodes."
    parser = parser_for("eval", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument("--episodes", type=positive, help="default: `eval.episodes`")
    add_sampling_flags(parser)
    parser.add_argument(
        "--video",
        type=Path,
        nargs="?",
        const=_DEFAULT_VIDEO,
        metavar="FILE.gif",
        help="record an episode, and upload it to W&B if in use (default: RUN_DIR/video.gif)",
    )
    parser.add_argument("--format", choices=["text", "json"], default="text")
    args = parser.parse_intermixed_args(argv)
    if args.video and args.video.suffix != ".gif":
        parser.error("`--video` takes a name that ends in `.gif`, or comes last with none")
    path, overrides = folder_and_overrides(parser, args.words)

    source = PolicySource.trained(path, overrides, warn)
    video = args.video and source.video_file(None if args.video is _DEFAULT_VIDEO else args.video)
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
        print(json.dumps(metrics, indent=1) if args.format == "json" else "\n  ".join(lines))
        if video:
            steps = source.write_video(video, sample=evaluation.sampled)
            source.send_to_wandb(video.path, warn)
            if args.format == "text":
                print(f"  video of {counted(steps, 'step')}: {video.path}")
    return 0
