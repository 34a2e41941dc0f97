"""The overview of the commands, and the argument parsing that they share."""

import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from shapewright.config.source import PUBLISHED, published_studies
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import listing, nearest
from shapewright.preflight.checking import split

TRUST = "--trust"
"""The flag that lets another user's run execute code. `cli.main` reads it for every command."""
OVERVIEW = """\
usage: shapewright [run] [FILE] [key=value ...] [-m]    check, then train
       shapewright check [FILE or DIR ...] [key=value ...] [--build]
       shapewright explain [FILE] [key=value ...]       every key's shape at every stage
       shapewright explain CODE                         what a diagnostic means
       shapewright probe ID|module.callable [arg=value] the YAML that declares a live env
       shapewright probe [FILE] [key=value ...]         where a live env differs from its YAML
       shapewright study FILE --out DIR                 tune, train and report tasks x methods
       shapewright status DIR                           a study's or sweep's jobs, and time left
       shapewright report DIR                           curves, scores and shapes on one page
       shapewright resume RUN_DIR|SWEEP_DIR [key=value ...]
       shapewright eval RUN_DIR [--video] [--save NAME] evaluate a checkpoint, and record a video
       shapewright match RUN_DIR ...                    play every pairing from every seat
       shapewright export RUN_DIR --out policy.onnx     a policy for ONNX or torch.export
       shapewright record RUN_DIR|--random              write episodes as a dataset
       shapewright schema                               a JSON Schema, for editors

FILE is an experiment, which is merged over the base config. For example:

  shapewright env=kaz agents.archers=1
  shapewright -m agents.archers=1,2,3 algorithm=ippo,mappo
  shapewright check 'agents.archers=range(1,9)'

Hydra's flags work as usual: -m, --cfg job, --config-dir DIR, hydra.run.dir=DIR, --hydra-help.
A run also takes `--key=value`, as `wandb agent` passes it.
`--trust` lets a run from elsewhere execute its code, and `code=current` uses your current files.
Each command lists its options, as in `shapewright check --help`.
"""
_COMMANDS = re.findall(r"shapewright \[?([a-z]+)\]? ", OVERVIEW)


def parser_for(
    command: str, description: str, words: str, *, presets: bool = True
) -> ArgumentParser:
    parser = ArgumentParser(f"shapewright {command}", description=description, allow_abbrev=False)
    parser.add_argument("words", nargs="*", metavar=words, help="and any `key=value` overrides")
    if presets:
        parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of your own presets")
    if "RUN_DIR" in words:
        parser.add_argument(TRUST, action="store_true", help="let an external run execute code")
    return parser


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def folder_and_overrides(parser: ArgumentParser, words: Sequence[str]) -> tuple[Path, list[str]]:
    """Returns the first word as a folder's absolute path, and the other words as overrides."""
    if not words or not Path(words[0]).exists():
        parser.error(printable(f"there is no folder `{words[0]}`" if words else "name a folder"))
    others, overrides = split(words[1:])
    if others:
        parser.error(printable(f"`{others[0]}` is no override: give one folder, then `key=value`"))
    return Path(words[0]).absolute(), overrides


def files_and_overrides(
    parser: ArgumentParser, words: Sequence[str], config_dir: Path | None
) -> tuple[list[Path], list[str]]:
    """Splits arguments into paths and overrides. Exits with status 2 if a path is missing."""
    paths, overrides = split(words)
    if config_dir and not config_dir.is_dir():
        parser.error(printable(f"there is no folder `{config_dir}`"))
    for path in paths:
        if not path.exists():
            hint = "; an override is `key=value`"
            if path.parent == Path(PUBLISHED):
                hint = f"; the published studies are {listing(published_studies())}"
            elif path.suffix in (".yaml", ".yml"):
                hint = ""
            elif command := nearest(str(path), _COMMANDS):
                hint = f"; did you mean `{command}`, as the first word?"
            parser.error(printable(f"there is no file `{path}`{hint}"))
    return paths, overrides


def file_and_overrides(
    parser: ArgumentParser, words: Sequence[str], config_dir: Path | None
) -> tuple[Path | None, list[str]]:
    """Splits arguments into at most one experiment file, and overrides."""
    paths, overrides = files_and_overrides(parser, words, config_dir)
    for folder in filter(Path.is_dir, paths):
        parser.error(printable(f"`{folder}` is a folder, not an experiment file"))
    if len(paths) > 1:
        parser.error(f"give one experiment file, not {len(paths)}")
    return paths[0] if paths else None, overrides
