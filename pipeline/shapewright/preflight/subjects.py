"""Turns the files and folders given to `check` into the list of configs to check."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapewright.checker.sections import SECTIONS
from shapewright.config import GROUPS, Loader
from shapewright.config.document import read_document
from shapewright.config.keys import TUNED
from shapewright.config.source import (
    ALGORITHMS,
    FILE_GROUP,
    OVERLAYS,
    SEARCHPATH,
    SUFFIXES,
    shipped_configs,
    tuned_presets,
)
from shapewright.diagnostics import Fault
from shapewright.preflight.checking import CheckTarget, compose_and_check
from shapewright.tracking.run_files import files_under

_CONF, _HYDRA = "conf", "hydra"
_FOLDERS = (*GROUPS, TUNED)
_HYDRA_GROUP = re.compile(
    r"/hydra/(launcher|sweeper(/\w+)?|callbacks|output|env|(hydra_)?help|(job|hydra)_logging)$"
)


def subjects(
    paths: Sequence[Path], overrides: Sequence[str], config_dir: Path | None
) -> Iterator[CheckTarget]:
    """Yields the configs to check. A file is an experiment, unless it is in a folder of presets."""
    if not paths:
        yield CheckTarget(Loader(None, config_dir), overrides)
    for path in paths:
        for file in config_files(path) if path.is_dir() else [path]:
            yield from _subjects_of(file, overrides, config_dir)


def presets(overrides: Sequence[str], config_dir: Path | None) -> Iterator[CheckTarget]:
    """Yields a config to check for each preset, such as `env=kaz` or `algorithm=mappo`."""
    loader = Loader(None, config_dir)
    for group in _FOLDERS:
        for name in loader.presets(group, overrides):
            for choices in _preset_overrides(loader, group, name, overrides):
                yield CheckTarget(loader, [*choices, *overrides], " ".join(choices))


def config_files(folder: Path) -> list[Path]:
    """Returns a folder's config files. Skips hidden folders, as Hydra keeps copies in `.hydra`."""
    return sorted(
        path
        for path in files_under(folder, "*")
        if path.suffix in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _subjects_of(
    file: Path, overrides: Sequence[str], config_dir: Path | None
) -> Iterator[CheckTarget]:
    folder = _absolute(file).parent
    conf = _absolute(config_dir) if config_dir else _nearest_conf(folder)
    root = conf if conf and conf in folder.parents else folder.parent
    if folder.name in _FOLDERS and folder.relative_to(root).parts[0] not in (*_FOLDERS, _HYDRA):
        root = folder.parent
    group, *inner = folder.relative_to(root).parts or [""]
    name, is_inside = "/".join([*inner, file.stem]), root == conf
    if (is_inside and group == _HYDRA) or _HYDRA_GROUP.search(folder.as_posix()):
        return
    if (group in _FOLDERS or (is_inside and group in SECTIONS)) and _is_preset(file, group):
        loader = Loader(None, root)
        tunings = _tuning_overrides(file, group, name)
        for choices in tunings or _preset_overrides(loader, group, name, overrides):
            yield CheckTarget(loader, [*choices, *overrides], str(file))
    elif file.stem == "config" and (folder == conf or _has_any_folder(folder, _FOLDERS)):
        yield CheckTarget(Loader(None, folder), overrides, str(file))
    elif conf and not config_dir and conf != shipped_configs():
        flag = f"`--config-dir {os.path.relpath(conf)}`"
        remark = f"checked with {flag}, which a run needs too if it uses those presets"
        yield CheckTarget(Loader(file, conf), overrides, str(file), remark)
    else:
        yield CheckTarget(Loader(file, config_dir), overrides, str(file))


def _nearest_conf(start: Path) -> Path | None:
    """Returns the nearest `conf/` with presets, searching up to the repository or the cwd."""
    for folder in (start, *start.parents):
        if _has_any_folder(conf := folder / _CONF, (*_FOLDERS, *SECTIONS, _HYDRA)):
            # The primary config of another Hydra app has no place for an experiment file.
            primaries = filter(Path.is_file, (conf / f"config{suffix}" for suffix in SUFFIXES))
            accepts_file = (FILE_GROUP.encode() in path.read_bytes() for path in primaries)
            if conf in start.parents or all(accepts_file):
                return conf
        if folder == Path.cwd() or (folder / ".git").exists():
            break
    return None


def _absolute(path: Path) -> Path:
    """Returns an absolute path that keeps symlinks, since folder names such as `env/` matter."""
    return Path(os.path.normpath(path.absolute()))


def _has_any_folder(folder: Path, groups: Sequence[str]) -> bool:
    return any((folder / group).is_dir() for group in groups)


def _is_preset(file: Path, group: str) -> bool:
    """Returns True if a file in a folder such as `model/` is a preset, False if an experiment."""
    if group in OVERLAYS:
        return True
    try:
        document = read_document(file)
    except Fault:
        return False
    return bool(document.package) or not set(document.values) & (set(SECTIONS) - {"transforms"})


def _tuning_overrides(file: Path, group: str, env: str) -> list[list[str]]:
    """Returns `[env=ENV, algorithm=NAME]` for each algorithm in a file of tuned settings."""
    try:
        is_tuning = group == TUNED and tuned_presets(file)
    except Fault:
        return []  # composing the file reports the error
    names = read_document(file).values[ALGORITHMS] if is_tuning else ()
    return [[f"env={env}", f"algorithm={name}"] for name in names]


def _preset_overrides(
    loader: Loader, group: str, name: str, overrides: Sequence[str]
) -> list[list[str]]:
    """Returns `[overrides]` with which to check a preset, or `[]` for the empty `env=custom`.

    A preset that does not fit the default env is checked with the first env or experiment that it
    fits. An experiment that changes the preset's values is skipped, as it could hide an error.
    """
    path = [text for text in overrides if text.startswith(f"{SEARCHPATH}=")]
    if group == TUNED:
        for algorithm in loader.presets("algorithm", path):
            if name.endswith(f"_{algorithm}"):
                return [[f"env={name.removesuffix(f'_{algorithm}')}", f"algorithm={algorithm}"]]
    choice = f"{group}={name}" if group in _FOLDERS else f"+{group}={name}"
    if group in OVERLAYS:
        return [] if choice == "env=custom" else [[choice]]
    candidates = [[choice]]
    for other in ("env", "experiment"):
        candidates += [[f"{other}={preset}", choice] for preset in loader.presets(other, path)]

    def fits(choices: list[str]) -> bool:
        is_valid = compose_and_check(loader, choices + path).plan is not None
        if not (is_valid and choices[0].startswith("experiment=")):
            return is_valid
        alone, combined = loader.compose([choice, *path]), loader.compose(choices + path)
        return bool(alone.value(group) == combined.value(group))

    return [next(filter(fits, candidates), [choice])]
