"""The command `shapewright run`, which trains one job or a sweep of them."""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shapewright.cli import agent
from shapewright.cli.output import show_diagnostics, warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.cli.sweep import watch_sweep
from shapewright.cli.usage import OVERVIEW, files_and_overrides, flags_of, refuse_flags
from shapewright.config import GROUPS, Loader
from shapewright.config.launch import Launch, hydra_flags
from shapewright.runs.launch import start_run
from shapewright.sweeps.command import Command
from shapewright.sweeps.sweep import Sweep
from shapewright.tracking.wandb_variables import is_under_agent


def main(words: Sequence[str]) -> int:
    parser = hydra_flags()
    parser.prog, parser.usage = "shapewright", "%(prog)s [COMMAND] [FILE] [key=value ...]"
    if "--version" in words:
        print(f"shapewright {version('shapewright')}")
        return 0
    given, dashed = _parse(parser, words)
    folder = given.config_dir or given.config_path
    config_dir = Path(folder) if folder else None
    paths, fixed = files_and_overrides(parser, given.overrides, config_dir)
    loader = Loader(paths[0] if paths else None, config_dir, given.config_name or "config")
    if mistyped := [word for word in dashed if not agent.is_override(word, loader)]:
        refuse_flags(parser, mistyped, agent.TOP_KEYS)
    swept = [agent.as_override(word) for word in dashed]
    overrides = [*fixed, *swept]
    if _has_answered(parser, given, loader, overrides):
        return 0
    if is_under_agent() and _is_bad_point(loader, fixed, swept):
        return 0  # after three failures, the agent would give up the sweep
    if Launch(loader, overrides, multirun=given.multirun).is_sweep:
        command = Command(
            file=str(loader.file) if loader.file else None,
            config_dir=str(config_dir.absolute()) if config_dir else None,
            config_name=loader.config_name,
            overrides=tuple(overrides),
            cwd=str(Path.cwd()),
        )
        return watch_sweep(Sweep.new(command, warn))
    show_summary(start_run(loader, overrides, warn, [TerminalProgress()]))
    return 0


def _parse(parser: ArgumentParser, words: Sequence[str]) -> tuple[Namespace, list[str]]:
    """Returns Hydra's arguments, and the words that look like flags and are none of Hydra's.

    argparse alone would take `--key=[64, 64]` for a positional argument, because of its space.
    """
    flags = flags_of(parser)
    dashed = [
        word
        for word in words
        if (match := re.match(r"--([^=]+)=", word))
        and not any(flag.startswith(match[1]) for flag in flags)
    ]
    given, unknown = parser.parse_known_intermixed_args([w for w in words if w not in dashed])
    return given, [*unknown, *dashed]


def _is_bad_point(loader: Loader, fixed: Sequence[str], swept: Sequence[str]) -> bool:
    """Shows what is wrong with the point of a W&B sweep, if its own values are at fault."""
    if not swept:  # `${args_no_hyphens}` makes them look like the others
        fixed, swept = [], fixed
    if errors := agent.errors_of_point(loader, fixed, swept):
        show_diagnostics(errors, stderr=True)
        print("this point of the sweep is skipped", file=sys.stderr)
    return bool(errors)


def _has_answered(
    parser: ArgumentParser, given: Namespace, loader: Loader, overrides: Sequence[str]
) -> bool:
    """Deals with the flags that ask a question and start no job."""
    if given.experimental_rerun:
        parser.error("--experimental-rerun is not supported")
    if given.help:
        print(OVERVIEW)
        for group in GROUPS:
            print(f"  {group}: {', '.join(loader.presets(group))}")
    elif given.hydra_help:
        parser.print_help()
    elif given.cfg:
        Launch(loader, overrides).show_config(given.cfg, given.package, resolve=given.resolve)
    elif given.info:
        Launch(loader, overrides).show_info(given.info)
    elif given.shell_completion:
        Launch(loader, overrides).complete()
    else:
        return False
    return True
