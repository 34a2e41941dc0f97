"""Lists a sweep's points (each job's overrides), from the command line and Hydra's settings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import islice, product
from math import prod

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from shapewright.config.document import MAX_POINTS, TOO_LARGE
from shapewright.config.hydra_errors import CANNOT_COMPOSE, reporting_hydra_errors
from shapewright.config.loader import UNWANTED_SWEEP, Loader, as_current, hydra_setting
from shapewright.config.merging import select
from shapewright.config.overrides import origin_of, parse
from shapewright.diagnostics import Fault

JOBLIB, SUBMITIT_LOCAL = "JoblibLauncher", "LocalLauncher"
_BASIC_LAUNCHER, _BASIC_SWEEPER = "BasicLauncher", "BasicSweeper"
_DIRECTION_FLAGS = {"sweeper.optim.maximize": True, "sweeper.ax_config.experiment.minimize": False}


@dataclass(frozen=True)
class SweepSettings:
    """A command line's sweep overrides, and Hydra's launcher and sweeper settings."""

    overrides: Sequence[str]
    """The overrides in `hydra.sweeper.params`, followed by the command line's."""
    launcher: str = _BASIC_LAUNCHER
    is_search: bool = False
    """Whether the sweeper picks points adaptively instead of running a grid."""
    needs_direction: bool = False
    """Whether the sweeper is Optuna's and `hydra.sweeper.direction` is unset."""
    sweeper_goal: tuple[str, str] | None = None
    """For the Ax and Nevergrad sweepers: the key that sets the goal, and "max" or "min"."""
    job_gib: float | None = None
    """The memory that each job requests from its scheduler."""
    nodes: int = 1
    tasks_per_node: int = 1
    """The number of processes that submitit starts on each node."""

    @property
    def is_serial(self) -> bool:
        return self.launcher == _BASIC_LAUNCHER

    @property
    def is_local(self) -> bool:
        return self.launcher in (_BASIC_LAUNCHER, JOBLIB, SUBMITIT_LOCAL)

    def points(self, loader: Loader) -> list[list[str]]:
        """Returns each job's overrides to check: all of a grid, or a few that span a search."""
        return (samples if self.is_search else points)(loader, self.overrides)


def sweep_settings(loader: Loader, overrides: Sequence[str]) -> SweepSettings:
    """Reads the sweep settings, or raises a Fault if Hydra's settings are invalid."""
    if not _sets_hydra(loader, overrides):
        return SweepSettings(overrides)  # composing Hydra's settings is slow
    config = loader.for_hydra(overrides)
    setting = partial(hydra_setting, config)
    for section in ("run", "sweep"):
        if not isinstance(select(OmegaConf.to_container(setting(section)), "dir"), str | int):
            raise Fault(CANNOT_COMPOSE(f"`hydra.{section}.dir` is not a folder's name"))
    if isinstance(params := setting("sweeper.params"), DictConfig):
        with as_current(config), reporting_hydra_errors(overrides, loader.repository, loader.file):
            overrides = [*(f"{key!s}={value}" for key, value in params.items()), *overrides]
    goals = (
        (f"hydra.{key}", "max" if value == means_max else "min")
        for key, means_max in _DIRECTION_FLAGS.items()
        if (value := setting(key)) is not None
    )
    return SweepSettings(
        overrides=overrides,
        launcher=str(setting("launcher._target_")).rpartition(".")[2],
        is_search=str(setting("sweeper._target_")).rpartition(".")[2] != _BASIC_SWEEPER,
        # The plugin's default is an enum member, while a value from the user is a string.
        needs_direction=isinstance(setting("sweeper.direction"), Enum),
        sweeper_goal=next(goals, None),
        job_gib=setting("launcher.mem_gb"),
        nodes=setting("launcher.nodes") or 1,
        tasks_per_node=setting("launcher.tasks_per_node") or 1,
    )


def points(loader: Loader, overrides: Sequence[str]) -> list[list[str]]:
    """Returns the overrides of each point of a grid, in the order of Hydra's job numbers."""
    axes = {text: listed_values(loader, text) for text in _effective(overrides)}
    if prod(map(len, axes.values())) > MAX_POINTS:
        widest = max(axes, key=lambda text: len(axes[text]))
        message = f"this sweep exceeds the limit of {MAX_POINTS:,} points"
        raise Fault(TOO_LARGE(message, help="split it", origin=origin_of(widest)))
    return [list(point) for point in product(*axes.values())]


def job_overrides(point: Sequence[str]) -> list[str]:
    """Returns a job's overrides except `hydra.*`, in Hydra's spelling: `1e-3` becomes `0.001`."""
    return [
        f"{override.get_key_element()}={override.get_value_element_as_str()}"
        for override in map(parse, point)
        if not override.is_hydra_override()
    ]


def job_identity(point: Sequence[str]) -> frozenset[str]:
    """Returns a job's overrides as a set that is equal however they were ordered or spelled."""
    return frozenset(text.lstrip("+") for text in job_overrides(point))


def samples(loader: Loader, overrides: Sequence[str]) -> list[list[str]]:
    """Returns a few jobs to check before a hyperparameter search, each as a list of overrides.
    Together they use every listed choice, and both ends of every range."""
    axes = []
    for text in _effective(overrides):
        override = parse(text)
        if isinstance(span := override._value, IntervalSweep):
            axes.append([f"{override.get_key_element()}={end}" for end in (span.start, span.end)])
        else:
            values = listed_values(loader, text)
            axes.append([values[0], values[-1]] if override.is_range_sweep() else values)
    return [[axis[n % len(axis)] for axis in axes] for n in range(max(map(len, axes), default=1))]


def _sets_hydra(loader: Loader, overrides: Sequence[str]) -> bool:
    loader.search(overrides)
    if any(parse(text).is_hydra_override() for text in overrides):
        return True
    with suppress(Fault):  # checking the point reports the error
        return loader.files_set_hydra(samples(loader, overrides)[0])
    return False


def _effective(overrides: Sequence[str]) -> list[str]:
    """Keeps only each key's last override, as Hydra does. Dict values merge, so they all stay."""
    keys = [
        (override.get_key_element(), isinstance(override._value, dict) and n)
        for n, override in enumerate(map(parse, overrides), 1)
    ]
    return list(dict(zip(keys, overrides, strict=True)).values())


def listed_values(loader: Loader, text: str) -> list[str]:
    """Returns an override for each value of a sweep such as `a=1,2`, or else `[text]`."""
    override: Override = replace(parse(text), config_loader=loader)
    if not override.is_sweep_override():
        return [text]
    if isinstance(override._value, RangeSweep):
        # Shuffling would list the whole range before the limit could refuse it.
        override._value = replace(override._value, shuffle=False)
    try:
        values = list(islice(override.sweep_string_iterator(), MAX_POINTS + 1))
    except (HydraException, ValueError):
        values = []
    if not values or override.is_hydra_override():
        message = "this sweep has no points that can be listed"
        fix = "sweep a key of the experiment, with `a,b`, `range(1,9)` or `glob(*)`"
        raise Fault(UNWANTED_SWEEP(message, help=fix, origin=origin_of(text)))
    return [f"{override.get_key_element()}={value}" for value in values]
