"""The command `shapewright record`, which writes episodes as a dataset."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import warn
from shapewright.cli.usage import file_and_overrides, folder_and_overrides, parser_for, positive
from shapewright.config import Loader
from shapewright.diagnostics.wording import counted
from shapewright.preflight.checking import split
from shapewright.runs.trained import PolicySource


def main(argv: Sequence[str]) -> int:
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
