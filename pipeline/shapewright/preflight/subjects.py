"""What `check` makes of the files that it is given: experiments, presets, or Hydra's own."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapewright.checker.sections import SECTIONS
from shapewright.config import GROUPS, Loader
from shapewright.config.document import read_document
from shapewright.config.repository import SEARCHPATH
from shapewright.config.source import FILE_GROUP, OVERLAYS, SUFFIXES, shipped_configs
from shapewright.config.tuning import ALGORITHMS, TUNED, tuned_presets
from shapewright.diagnostics import Fault
from shapewright.preflight.checking import Subject, verdict_on

_CONF, _HYDRA = "conf", "hydra"
_FOLDERS = (*GROUPS, TUNED)
_HYDRAS_GROUP = re.compile(
    r"/hydra/(launcher|sweeper(/\w+)?|callbacks|output|env|(hydra_)?help|(job|hydra)_logging)$"
)


def subjects(
    paths: Sequence[Path], overrides: Sequence[str], config_dir: Path | None
) -> Iterator[Subject]:
    """A file is an experiment, unless it is part of a folder of presets."""
    if not paths:
        yield Subject(Loader(None, config_dir), overrides)
    for path in paths:
        for file in config_files(path) if path.is_dir() else [path]:
            yield from _of_file(file, overrides, config_dir)


def presets(overrides: Sequence[str], config_dir: Path | None) -> Iterator[Subject]:
    """Every preset of every group, with the defaults for the other groups."""
    loader = Loader(None, config_dir)
    for group in _FOLDERS:
        for name in loader.presets(group, overrides):
            for choices in _choosing(loader, group, name, overrides):
                yield Subject(loader, [*choices, *overrides], " ".join(choices))


def config_files(folder: Path) -> list[Path]:
    """Hidden folders are left out: Hydra keeps copies of configs in `.hydra`."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _of_file(file: Path, overrides: Sequence[str], config_dir: Path | None) -> Iterator[Subject]:
    folder = _whole(file).parent
    conf = _whole(config_dir) if config_dir else _own_conf(folder)
    root = conf if conf and conf in folder.parents else folder.parent
    if folder.name in _FOLDERS and folder.relative_to(root).parts[0] not in (*_FOLDERS, _HYDRA):
        root = folder.parent
    group, *inner = folder.relative_to(root).parts or [""]
    name, is_inside = "/".join([*inner, file.stem]), root == conf
    if (is_inside and group == _HYDRA) or _HYDRAS_GROUP.search(folder.as_posix()):
        return
    if (group in _FOLDERS or (is_inside and group in SECTIONS)) and _is_preset(file, group):
        loader = Loader(None, root)
        for choices in _tunings(file, group, name) or _choosing(loader, group, name, overrides):
            yield Subject(loader, [*choices, *overrides], str(file))
    elif file.stem == "config" and (folder == conf or _holds(folder, _FOLDERS)):
        yield Subject(Loader(None, folder), overrides, str(file))
    elif conf and not config_dir and conf != shipped_configs():
        flag = f"`--config-dir {os.path.relpath(conf)}`"
        remark = f"checked with {flag}, which a run needs too if it uses those presets"
        yield Subject(Loader(file, conf), overrides, str(file), remark)
    else:
        yield Subject(Loader(file, config_dir), overrides, str(file))


def _own_conf(start: Path) -> Path | None:
    """Returns the nearest `conf/` of presets, no higher than the repository or where we are."""
    for folder in (start, *start.parents):
        has_presets = _holds(conf := folder / _CONF, (*_FOLDERS, *SECTIONS, _HYDRA))
        if has_presets and (conf in start.parents or _takes_file(conf)):
            return conf
        if folder == Path.cwd() or (folder / ".git").exists():
            break
    return None


def _whole(path: Path) -> Path:
    """Links are not followed, since a linked folder has its group's name only where it lies."""
    return Path(os.path.normpath(path.absolute()))


def _holds(folder: Path, groups: Sequence[str]) -> bool:
    return any((folder / group).is_dir() for group in groups)


def _takes_file(conf: Path) -> bool:
    """Whether an experiment file can be laid over it, as over no other Hydra app's `conf/`."""
    primaries = [conf / f"config{suffix}" for suffix in SUFFIXES]
    return all(FILE_GROUP.encode() in each.read_bytes() for each in primaries if each.is_file())


def _is_preset(file: Path, group: str) -> bool:
    """By its folder's name, unless that is a coincidence: `model/exp.yaml` may set `agents`."""
    if group in OVERLAYS:
        return True
    try:
        document = read_document(file)
    except Fault:
        return False
    return bool(document.package) or not set(document.values) & (set(SECTIONS) - {"transforms"})


def _tunings(file: Path, group: str, env: str) -> list[list[str]]:
    """The overrides that bring in each section of an env's tuning file."""
    try:
        is_tuning = group == TUNED and tuned_presets(file)
    except Fault:
        return []  # composing it reports that
    names = read_document(file).values[ALGORITHMS] if is_tuning else ()
    return [[f"env={env}", f"algorithm={name}"] for name in names]


def _choosing(loader: Loader, group: str, name: str, overrides: Sequence[str]) -> list[list[str]]:
    """The overrides that bring a preset in. `env=custom` is empty, so there is nothing to check.

    A preset that does not fit the default env is checked with the first env or experiment
    that it does fit. An experiment that changes the preset's values could hide a fault in them.
    """
    path = [text for text in overrides if text.startswith(f"{SEARCHPATH}=")]
    if group == TUNED:
        for algorithm in loader.presets("algorithm", path):
            if name.endswith(f"_{algorithm}"):
                return [[f"env={name.removesuffix(f'_{algorithm}')}", f"algorithm={algorithm}"]]
    choice = f"{group}={name}" if group in _FOLDERS else f"+{group}={name}"
    if group in OVERLAYS:
        return [] if choice == "env=custom" else [[choice]]
    envs, experiments = (loader.presets(each, path) for each in ("env", "experiment"))
    partners = [[choice], *([f"env={each}", choice] for each in envs)]
    partners += [[f"experiment={each}", choice] for each in experiments]

    def fits(choices: list[str]) -> bool:
        is_sound = verdict_on(loader, choices + path).plan is not None
        if not (is_sound and choices[0].startswith("experiment=")):
            return is_sound
        alone, beside = (loader.compose(each + path).value(group) for each in ([choice], choices))
        return bool(alone == beside)

    return [next(filter(fits, partners), [choice])]
