"""Checks one config, a sweep, or many files, and reports each cause once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shapewright.checker import Verdict, plan_config
from shapewright.checker.sections import SECTIONS
from shapewright.config import GROUPS, Config, Loader
from shapewright.config.document import read_document
from shapewright.config.source import OVERLAYS, SUFFIXES
from shapewright.config.sweeps import points
from shapewright.config.tuning import ALGORITHMS, TUNED, tuned_presets
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.plan import DatasetHead, DataSource, Plan
from shapewright.shapes import Specs

Argument = str | Path | Sequence[str]
_FOLDERS = (*GROUPS, TUNED)


@dataclass(frozen=True)
class Report:
    """What `check` found."""

    configs: int
    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None
    """Set where one config was checked and it has no error."""
    remarks: tuple[str, ...] = ()
    """How much of each dataset was read."""

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def __bool__(self) -> bool:
        return self.ok


class Subject(NamedTuple):
    """A config to check, or a sweep of them."""

    loader: Loader
    overrides: Sequence[str]
    name: str = ""
    """How it is told apart from the others."""


def split(arguments: Iterable[Argument]) -> tuple[list[Path], list[str]]:
    """Tells files from overrides. A name with a `=` in it is a file only if there is one."""
    paths, overrides = [], []
    for argument in arguments:
        for each in [argument] if isinstance(argument, str | Path) else argument:
            is_override = isinstance(each, str) and ("=" in each or each.startswith(("~", "+")))
            if is_override and not (str(each).endswith(SUFFIXES) and _exists(Path(each))):
                overrides.append(str(each))
            else:
                paths.append(Path(each))
    return paths, overrides


def subjects(
    paths: Sequence[Path], overrides: Sequence[str], config_dir: Path | None
) -> Iterator[Subject]:
    """A file is an experiment, unless it is part of a folder of presets."""
    if not paths:
        yield Subject(Loader(None, config_dir), overrides)
    for path in paths:
        for file in config_files(path) if path.is_dir() else [path]:
            folder = file.absolute().parent
            if _is_preset(file):
                loader = Loader(None, folder.parent)
                for choices in _tunings(file) or _choosing(loader, folder.name, file.stem):
                    yield Subject(loader, [*choices, *overrides], str(file))
            elif file.stem == "config" and any((folder / group).is_dir() for group in _FOLDERS):
                yield Subject(Loader(None, folder), overrides, str(file))
            else:
                yield Subject(Loader(file, config_dir), overrides, str(file))


def presets(overrides: Sequence[str], config_dir: Path | None) -> Iterator[Subject]:
    """Every preset of every group, with the defaults for the other groups."""
    loader = Loader(None, config_dir)
    for group in _FOLDERS:
        for name in loader.presets(group):
            for choices in _choosing(loader, group, name):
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


def check_all(subjects: Iterable[Subject]) -> Report:
    found: dict[tuple[object, ...], tuple[Diagnostic, list[str]]] = {}
    configs, last, remarks = 0, None, []
    for subject in subjects:
        for name, last in _verdicts(subject):
            configs += 1
            remarks += [last.remark] if last.remark else []
            for diagnostic in last.diagnostics:
                place = diagnostic.origin if diagnostic.file or not diagnostic.keys else None
                cause = (diagnostic.code, diagnostic.keys or diagnostic.message, place)
                found.setdefault(cause, (diagnostic, []))[1].append(name)
    diagnostics = tuple(_counted(first, names, configs) for first, names in found.values())
    plan = last.plan if last and configs == 1 else None
    return Report(configs, diagnostics, plan, tuple(dict.fromkeys(remarks)))


def check_config(config: Config, steps: int | None = None, trained: Plan | None = None) -> Verdict:
    """Returns the checker's verdict on a config and on the head of its dataset, if it has one."""
    return plan_config(config, read_head=_read_head, steps=steps, trained=trained)


def verdict_on(loader: Loader, overrides: Sequence[str]) -> Verdict:
    try:
        return check_config(loader.compose(overrides))
    except Fault as fault:
        return Verdict(fault.diagnostics)


def _read_head(source: DataSource, specs: Specs) -> DatasetHead:
    from shapewright.dataset.loading import head  # numpy loads only where there is a dataset

    return head(source, specs)


def _verdicts(subject: Subject) -> Iterator[tuple[str, Verdict]]:
    loader, overrides, name = subject
    try:
        loader.check_hydras_settings(overrides)
        swept = points(loader, loader.listed_sweeps(overrides))
    except Fault as fault:
        yield name, Verdict(fault.diagnostics)
        return
    for point in swept:
        varied = [text for text in point if text not in overrides]
        yield " ".join(filter(None, [name, *varied])), verdict_on(loader, point)


def _counted(diagnostic: Diagnostic, names: list[str], configs: int) -> Diagnostic:
    if configs == 1 or (len(names) == 1 and names[0] in ("", diagnostic.file)):
        return diagnostic
    first = f"`{names[0]}`"
    note = (
        f"in {first}"
        if len(names) == 1
        else f"in {len(names):,} of {configs:,} configs, first in {first}"
    )
    return replace(diagnostic, notes=(*diagnostic.notes, note))


def _is_preset(file: Path) -> bool:
    """By its folder's name, unless that is a coincidence: `model/exp.yaml` may set `agents`."""
    group = file.absolute().parent.name
    if group not in _FOLDERS or group in OVERLAYS:
        return group in _FOLDERS
    try:
        document = read_document(file)
    except Fault:
        return False
    return bool(document.package) or not set(document.values) & (set(SECTIONS) - {"transforms"})


def _tunings(file: Path) -> list[list[str]]:
    """The overrides that bring in each section of an env's tuning file."""
    try:
        is_tuning = file.absolute().parent.name == TUNED and tuned_presets(file)
    except Fault:
        return []  # composing it reports that
    names = read_document(file).values[ALGORITHMS] if is_tuning else ()
    return [[f"env={file.stem}", f"algorithm={name}"] for name in names]


def _choosing(loader: Loader, group: str, name: str) -> list[list[str]]:
    """The overrides that bring a preset in. `env=custom` is empty, so there is nothing to check.

    A preset that does not fit the default env is checked with the first env or experiment
    that it does fit.
    """
    if group == TUNED:
        for algorithm in loader.presets("algorithm"):
            if name.endswith(f"_{algorithm}"):
                return [[f"env={name.removesuffix(f'_{algorithm}')}", f"algorithm={algorithm}"]]
    choice = f"{group}={name}"
    if group in OVERLAYS:
        return [] if choice == "env=custom" else [[choice]]
    others = [f"{each}={name}" for each in ("env", "experiment") for name in loader.presets(each)]
    partners = [[choice], *([other, choice] for other in others)]
    return [next((each for each in partners if verdict_on(loader, each).plan), [choice])]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
