"""The command `shapewright run`, which trains one job or a sweep of them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shapewright.cli.output import warn
from shapewright.cli.progress import TerminalProgress, show_summary
from shapewright.cli.sweep import watch_sweep
from shapewright.cli.usage import OVERVIEW, files_and_overrides
from shapewright.config import GROUPS, Loader
from shapewright.config.launch import Launch, hydra_flags
from shapewright.jobs.running import start_run
from shapewright.jobs.sweeps import Command, Sweep


def main(words: Sequence[str]) -> int:
    parser = hydra_flags()
    parser.prog, parser.usage = "shapewright", "%(prog)s [COMMAND] [FILE] [key=value ...]"
    if "--version" in words:
        print(f"shapewright {version('shapewright')}")
        return 0
    given = parser.parse_intermixed_args(words)
    folder = given.config_dir or given.config_path
    config_dir = Path(folder) if folder else None
    paths, overrides = files_and_overrides(parser, given.overrides, config_dir)
    loader = Loader(paths[0] if paths else None, config_dir, given.config_name or "config")
    if _has_answered(parser, given, loader, overrides):
        return 0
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
