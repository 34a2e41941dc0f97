"""`shapewright eval`"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import counted, located, warn
from shapewright.cli.usage import folder_and_overrides, parser_for, positive
from shapewright.jobs.trained import PolicySource

_IN_THE_RUN = Path("video.gif")


def main(words: Sequence[str]) -> int:
    description = "Scores a run's last checkpoint, or the one that is named, on fixed seeds."
    parser = parser_for("eval", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument("--episodes", type=positive, help="by default, `eval.episodes`")
    parser.add_argument("--sample", action="store_true", help="draw actions, as in training")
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

    agents = PolicySource.trained(path, overrides, warn)
    assert agents.folder is not None
    video = agents.folder.path / "video.gif" if given.video is _IN_THE_RUN else given.video
    with located(agents.config):
        team = agents.team()
        episodes = given.episodes or agents.plan.evaluation.episodes or agents.plan.envs
        returns = team.evaluate(team.policy if given.sample else None, episodes)
        found: dict[str, float] = {"frames": team.progress.frames, "episodes": episodes}
        lines = [f"After {team.progress.frames:,} frames, over {counted(episodes, 'episode')}:"]
        for group, each in returns.items():
            means = each.nanmean(1)
            means = means[~means.isnan()]
            if not math.isnan(mean := each.nanmean().item()):
                found[f"eval/{group}/return"] = mean
                spread = f"from {means.min():.2f} to {means.max():.2f}"
                lines.append(f"  eval/{group}/return: {mean:.2f}, {spread}")
        print(json.dumps(found, indent=1) if given.format == "json" else "\n".join(lines))
        if video:
            steps = agents.film(video, explore=given.sample)
            agents.send_to_wandb(video, warn)
            if given.format == "text":
                print(f"  video of {counted(steps, 'step')}: {video}")
    return 0
