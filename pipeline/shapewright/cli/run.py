"""`shapewright run`: one job, or a sweep of them."""

import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shapewright.api.checking import Subject, check_all
from shapewright.api.running import admitted, claim, for_running, job
from shapewright.cli.output import counted, show_diagnostics, warn
from shapewright.cli.usage import OVERVIEW, files_and_overrides
from shapewright.cli.watcher import Watcher, show_summary
from shapewright.config import GROUPS, Config, Loader
from shapewright.config.launch import Launch, hydra_flags
from shapewright.config.sweeps import is_grid
from shapewright.diagnostics import Fault


def main(words: Sequence[str]) -> int:
    parser = hydra_flags()
    parser.prog, parser.usage = "shapewright", "%(prog)s [run|check|explain] [FILE] [key=value ...]"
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
    launch = Launch(loader, overrides, multirun=given.multirun)
    if launch.is_sweep:
        return _sweep(launch, loader, overrides)
    show_diagnostics(admitted(loader.compose(overrides)).diagnostics, stderr=True)
    claim(launch.folder)
    launch.run(_watched_job)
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


def _sweep(launch: Launch, loader: Loader, overrides: Sequence[str]) -> int:
    """Hydra only warns of an exception before a sweep, so the gate is here."""
    if is_grid(loader.listed_sweeps(overrides)):
        diagnostics = for_running(check_all([Subject(loader, overrides)]).diagnostics)
        if any(diagnostic.severity == "error" for diagnostic in diagnostics):
            raise Fault(*diagnostics)
        show_diagnostics(diagnostics, stderr=True)
    claim(launch.folder)
    outcomes = launch.sweep(_swept_job)
    failed = [str(number) for number, finished in enumerate(outcomes) if not finished]
    tail = f"; failed: #{', #'.join(failed)}" if failed else ""
    print(f"\n{len(outcomes) - len(failed)} of {counted(len(outcomes), 'job')} finished{tail}")
    return int(bool(failed))


def _watched_job(config: Config, folder: Path) -> None:
    show_summary(job(config, folder, warn=warn, watchers=[Watcher()]))


def _swept_job(config: Config, folder: Path) -> bool:
    """Shows its own failure, since Hydra would show only the sweep's first."""
    try:
        _watched_job(config, folder)
    except Fault as fault:
        show_diagnostics(fault.diagnostics, stderr=True)
    except Exception:
        traceback.print_exc()
    else:
        return True
    return False
