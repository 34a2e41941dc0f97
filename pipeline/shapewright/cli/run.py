"""The command `shapewright run`, which trains one job or a sweep of them."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shapewright.cli import agent
from shapewright.cli.output import warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.cli.sweep import watch_sweep
from shapewright.cli.usage import OVERVIEW, file_and_overrides
from shapewright.config import GROUPS, Loader
from shapewright.config.launch import Launch, hydra_flags
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import nearest
from shapewright.runs.job import Hooks
from shapewright.runs.launch import start_run
from shapewright.sweeps.command import Command
from shapewright.sweeps.sweep import Sweep
from shapewright.tracking.settings import is_under_agent


def main(argv: Sequence[str]) -> int:
    parser = hydra_flags()
    parser.prog, parser.usage = "shapewright", "%(prog)s [COMMAND] [FILE] [key=value ...]"
    if "--version" in argv:
        print(f"shapewright {version('shapewright')}")
        return 0
    flags = [name[2:] for name in parser._option_string_actions if name.startswith("--")]
    # Set aside `--key=value` first, or argparse would treat `--key=[64, 64]` as positional.
    settings = [word for word in argv if _is_setting(word, flags)]
    args, unknown = parser.parse_known_intermixed_args([w for w in argv if w not in settings])
    dashed = [*unknown, *settings]
    folder = args.config_dir or args.config_path
    config_dir = Path(folder) if folder else None
    file, fixed = file_and_overrides(parser, args.overrides, config_dir)
    loader = Loader(file, config_dir, args.config_name or "config")
    if mistyped := [word for word in dashed if not agent.is_override(word, loader)]:
        name = mistyped[0].partition("=")[0].lstrip("-")
        meant = nearest(name, [*flags, *agent.TOP_KEYS])
        hint = f"; did you mean `--{meant}`?" if meant else ""
        parser.error(printable(f"unrecognized arguments: {' '.join(mistyped)}{hint}"))
    swept = [agent.as_override(word) for word in dashed]
    overrides = [*fixed, *swept]
    if _show_requested_info(parser, args, loader, overrides):
        return 0
    if is_under_agent() and agent.is_bad_point(loader, fixed, swept):
        return 0  # after three failures, the agent would abort the sweep
    if Launch(loader, overrides, multirun=args.multirun).is_sweep:
        command = Command(
            file=str(loader.file) if loader.file else None,
            config_dir=str(config_dir.absolute()) if config_dir else None,
            config_name=loader.config_name,
            overrides=tuple(overrides),
            cwd=str(Path.cwd()),
        )
        return watch_sweep(Sweep.new(command, warn))
    show_summary(start_run(loader, overrides, Hooks(warn, [TerminalProgress()])))
    return 0


def _is_setting(word: str, flags: Sequence[str]) -> bool:
    match = re.match(r"--([^=]+)=", word)
    return match is not None and not any(flag.startswith(match[1]) for flag in flags)


def _show_requested_info(
    parser: ArgumentParser, args: Namespace, loader: Loader, overrides: Sequence[str]
) -> bool:
    """Handles flags such as `--help` and `--cfg`. Returns whether one of them was given."""
    if args.experimental_rerun:
        parser.error("--experimental-rerun is not supported")
    if args.help:
        print(OVERVIEW)
        for group in GROUPS:
            print(f"  {group}: {', '.join(loader.presets(group))}")
    elif args.hydra_help:
        parser.print_help()
    elif args.cfg or args.info or args.shell_completion:
        Launch(loader, overrides).show(args)
    else:
        return False
    return True
