"""The command `shapewright eval`, which scores and films a trained policy."""

import json
from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import counted, cut_episodes, located, warn
from shapewright.cli.usage import folder_and_overrides, parser_for, positive
from shapewright.jobs.trained import PolicySource

_IN_THE_RUN = Path("video.gif")


def main(words: Sequence[str]) -> int:
    description = (
        "Scores a run's last checkpoint, or the one that is named, on fixed seeds or `seed=N`."
    )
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

    source = PolicySource.trained(path, overrides, warn)
    assert source.folder is not None
    video = source.folder.path / "video.gif" if given.video is _IN_THE_RUN else given.video
    with located(source.config):
        learners = source.learners()
        from shapewright.runtime.rollout.evaluation import evaluate, evaluation_seed

        policy, frames = learners.policy, learners.progress.frames
        count = given.episodes or source.plan.evaluation.episodes or source.plan.envs
        found: dict[str, float] = {"frames": frames, "episodes": count}
        lines = [f"After {frames:,} frames, over {counted(count, 'episode')}:"]
        act = policy if given.sample else None
        evaluation = evaluate(policy, act, count, evaluation_seed(source.seed))
        found |= evaluation.metrics()
        for group, episodes in evaluation.groups.items():
            means = episodes.returns.nanmean(1)
            means = means[~means.isnan()]
            if (name := f"eval/{group}/return") in found:
                spread = f"from {means.min():.2f} to {means.max():.2f}"
                lines.append(f"  {name}: {found[name]:.2f}, {spread}")
        lines += cut_episodes(found)
        print(json.dumps(found, indent=1) if given.format == "json" else "\n".join(lines))
        if video:
            steps = source.film(video, explore=given.sample)
            source.send_to_wandb(video, warn)
            if given.format == "text":
                print(f"  video of {counted(steps, 'step')}: {video}")
    return 0
