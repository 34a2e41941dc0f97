"""Converts Hydra's composition errors into diagnostics that point at the responsible line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from hydra._internal.config_repository import IConfigRepository
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from shapewright.config.document import Document, read_document
from shapewright.config.keys import GROUPS, STUDY_ENTRY
from shapewright.config.merging import walk
from shapewright.config.overrides import origin_of
from shapewright.config.source import FILE_GROUP, GIVEN, is_choice, opened
from shapewright.diagnostics import Code, Fault, Origin, suggest

CANNOT_COMPOSE = Code(
    "S104",
    "a preset does not exist, or the presets cannot be composed",
    f"The groups are {', '.join(f'`{group}`' for group in GROUPS)}. Choose a preset with "
    "`env=kaz` on the command line, or with `- override /env: kaz` under `defaults` in a file. "
    "`--config-dir` adds a folder of your own presets.",
)

_PARAMS = "hydra.sweeper.params"
_CRASHES = (AssertionError, AttributeError)
"""The exceptions that Hydra and OmegaConf raise, with no useful message, on malformed input."""


@contextmanager
def reporting_hydra_errors(
    overrides: Sequence[str], repo: IConfigRepository, file: Path | None
) -> Iterator[None]:
    """Re-raises a Hydra error in the block as a Fault at the override or line that caused it."""
    keys: list[str] = []
    fix: str | None
    try:
        yield
    except MissingConfigException as error:
        group, _, word = (error.missing_cfg_file or "").rpartition("/")
        keys = [] if group in ("", FILE_GROUP) else [group]
        message = f"`{group}` has no preset `{word}`" if keys else f"there is no config `{word}`"
        fix = suggest(word, repo.get_group_options(group))
    except RecursionError:
        word = _find_cycle(opened(repo.get_sources()))
        message, fix = f"`{word}` includes itself through `defaults`", "remove one of the items"
    except (HydraException, OmegaConfBaseException, ValueError, *_CRASHES) as error:
        if isinstance(error, _CRASHES) and any(_PARAMS in text for text in overrides):
            message, word = f"Hydra cannot add to `{_PARAMS}` while it is null", _PARAMS
            fix = "set it in a file, or sweep the key itself: `seed=1,2`"
        elif nulls := [text for text in overrides if "NoneType" in str(error) and "=null" in text]:
            word = nulls[0].partition("=")[0]
            message, fix = f"`{word}` cannot be set to null here", f"use `~{word}` to choose none"
        else:
            message, word = _summarise(error)
            fix = suggest(word, GROUPS) if "No match in the defaults" in message else None
    else:
        return
    files = opened(repo.get_sources())
    if file:
        files[GIVEN] = read_document(file)
    origin = _find_origin(word, overrides, files)
    raise Fault(CANNOT_COMPOSE(message.rstrip("."), *keys, help=fix, origin=origin))


def _find_cycle(files: dict[str, Document]) -> str:
    """Returns the name of a config whose `defaults` lead back to it."""
    includes = {
        Path(path).stem: [Path(str(item)).stem for item in document.values.get("defaults") or ()]
        for path, document in files.items()
    }
    try:
        TopologicalSorter(includes).prepare()
    except CycleError as cycle:
        return str(cycle.args[1][0])
    return "a config"


def _summarise(error: Exception) -> tuple[str, str]:
    """Returns a Hydra error's message without its advice, and the key or name that it mentions."""
    if isinstance(error, AssertionError):
        return "an item of `defaults` is malformed", "defaults"
    text = re.sub(r"^In '.*?': (.* composing config:\n)?", "", str(error) or str(error.__cause__))
    reason = text.partition("\n")[0].replace(f"{FILE_GROUP}/", "")
    named = re.search(r"full_key: (\S+)", text) or re.search(r"'([^'@]*)", reason)
    return reason, named[1] if named else "hydra"


def _find_origin(word: str, overrides: Sequence[str], files: dict[str, Document]) -> Origin | None:
    """Finds the override or config line to blame for a Hydra error that mentions `word`: the first
    that contains `word`, or else the last candidate."""
    places = [(line, origin_of(line)) for line in overrides]
    for path, document in files.items():
        lines = walk(document.values, "") if "/" in path else ()
        places += [
            (f"{key} {value}", document.origins[key])
            for key, value in lines
            if is_choice(re.sub(f"^{STUDY_ENTRY}(?=\\w+$)", "", key), value)
            or re.fullmatch(rf"({STUDY_ENTRY})?defaults\.\d+|hydra(\..*)?", key)
            if not (key.startswith("hydra") and isinstance(value, dict)) and key in document.origins
        ]
    matches = (origin for text, origin in places if word and word in text)
    return next(matches, places[-1][1] if places else None)
