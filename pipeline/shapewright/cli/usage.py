"""What the commands' argument parsers share."""

import re
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import nearest
from shapewright.preflight.checking import split

TRUST = "--trust"
"""Every command takes it, so `main` reads it and the parsers only list it."""
OVERVIEW = """\
usage: shapewright [run] [FILE] [key=value ...] [-m]    check, then train
       shapewright check [FILE or DIR ...] [key=value ...] [--build]
       shapewright explain [FILE] [key=value ...]       every key's shape at every stage
       shapewright explain CODE                         what a diagnostic means
       shapewright probe ID|module.callable [arg=value] the YAML that declares a live env
       shapewright probe [FILE] [key=value ...]         where a live env differs from its YAML
       shapewright report DIR                           curves, scores and shapes on one page
       shapewright resume RUN_DIR|SWEEP_DIR [key=value ...]
       shapewright eval RUN_DIR [--video]               score a checkpoint, and film it
       shapewright match RUN_DIR ...                    play every pairing from every seat
       shapewright export RUN_DIR --out policy.onnx     a policy for ONNX or torch.export
       shapewright record RUN_DIR|--random              write episodes as a dataset
       shapewright schema                               a JSON Schema, for editors

FILE is an experiment, laid over the base config. For example:

  shapewright env=kaz agents.archers=1
  shapewright -m agents.archers=1,2,3 algorithm=ippo,mappo
  shapewright check 'agents.archers=range(1,9)'

Hydra's flags work as usual: -m, --cfg job, --config-dir DIR, hydra.run.dir=DIR, --hydra-help.
A run also takes `--key=value`, as `wandb agent` passes it.
`--trust` lets a run from elsewhere execute its code, and `code=current` uses today's files.
The other commands list their own: `shapewright check --help`.
"""


def parser_for(
    command: str, description: str, words: str, *, presets: bool = True
) -> ArgumentParser:
    parser = ArgumentParser(f"shapewright {command}", description=description, allow_abbrev=False)
    parser.add_argument("words", nargs="*", metavar=words, help="and any `key=value` overrides")
    if presets:
        parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of your own presets")
    if "RUN_DIR" in words:
        parser.add_argument(
            TRUST, action="store_true", help="let a run from elsewhere execute code"
        )
    return parser


def flags_of(parser: ArgumentParser) -> list[str]:
    """Returns the names of a parser's long flags, without the dashes."""
    return [name[2:] for name in parser._option_string_actions if name.startswith("--")]


def refuse_flags(parser: ArgumentParser, words: Sequence[str], keys: Iterable[str]) -> NoReturn:
    """Ends the program with status 2, and offers the flag or the `--key` that was meant."""
    meant = nearest(words[0].partition("=")[0].lstrip("-"), [*flags_of(parser), *keys])
    hint = f"; did you mean `--{meant}`?" if meant else ""
    parser.error(printable(f"unrecognized arguments: {' '.join(words)}{hint}"))


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def folder_and_overrides(parser: ArgumentParser, words: Sequence[str]) -> tuple[Path, list[str]]:
    """The first word is the folder, even if Hydra has named it after overrides."""
    if not words or not Path(words[0]).exists():
        parser.error(printable(f"there is no folder `{words[0]}`" if words else "name a folder"))
    others, overrides = split(words[1:])
    if others:
        parser.error(printable(f"`{others[0]}` is no override: give one folder, then `key=value`"))
    return Path(words[0]).absolute(), overrides


def files_and_overrides(
    parser: ArgumentParser, words: Sequence[str], config_dir: Path | None, *, many: bool = False
) -> tuple[list[Path], list[str]]:
    """Ends the program with status 2 unless the words make sense."""
    paths, overrides = split(words)
    if config_dir and not config_dir.is_dir():
        parser.error(printable(f"there is no folder `{config_dir}`"))
    for path in paths:
        if not path.exists():
            command = nearest(str(path), re.findall(r"shapewright \[?([a-z]+)\]? ", OVERVIEW))
            hint = (
                f"did you mean `{command}`, as the first word?"
                if command
                else "an override is `key=value`"
            )
            parser.error(
                printable(
                    f"there is no file `{path}`"
                    + ("" if path.suffix in (".yaml", ".yml") else f"; {hint}")
                )
            )
        if path.is_dir() and not many:
            parser.error(printable(f"`{path}` is a folder, not an experiment file"))
    if len(paths) > 1 and not many:
        parser.error(f"give one experiment file, not {len(paths)}")
    return paths, overrides
