"""The points of a sweep, from the command line and from Hydra's own settings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import islice, product
from math import prod

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException

from shapewright.config import limits
from shapewright.config.loader import UNWANTED_SWEEP, Loader
from shapewright.config.overrides import origin_of, parse
from shapewright.diagnostics import Fault

JOBLIB, SUBMITIT_LOCAL = "JoblibLauncher", "LocalLauncher"
_BASIC_LAUNCHER, _BASIC_SWEEPER = "BasicLauncher", "BasicSweeper"
_DIRECTION_FLAGS = {"sweeper.optim.maximize": True, "sweeper.ax_config.experiment.minimize": False}


@dataclass(frozen=True)
class SweepSettings:
    """What a command line sweeps over, and what Hydra's settings say of how."""

    overrides: Sequence[str]
    """Those of `hydra.sweeper.params`, and then the command line's."""
    launcher: str = _BASIC_LAUNCHER
    """The name of its class."""
    is_search: bool = False
    """Whether the sweeper chooses points as it goes, and does not run a grid."""
    needs_direction: bool = False
    """Whether it is Optuna's, and `hydra.sweeper.direction` has not been set."""
    own_goal: tuple[str, str] | None = None
    """For Ax and Nevergrad: the key that sets their direction, and whether that is max or min."""
    job_gib: float | None = None
    """The memory that each job asks its scheduler for."""
    nodes: int = 1
    tasks_per_node: int = 1
    """The processes that submitit starts for each job."""

    @property
    def is_local(self) -> bool:
        return self.launcher in (_BASIC_LAUNCHER, JOBLIB, SUBMITIT_LOCAL)

    def points(self, loader: Loader) -> list[list[str]]:
        """Returns the overrides of each point to check: all of a grid, and samples of a search."""
        return (_samples if self.is_search else points)(loader, self.overrides)


def sweep_settings(loader: Loader, overrides: Sequence[str]) -> SweepSettings:
    """Raises a Fault if Hydra would. Composing its settings takes time, so only if any is set."""
    if not _sets_hydra(loader, overrides):
        return SweepSettings(overrides)
    loader.check_hydras_settings(overrides)
    setting = partial(loader.hydras_setting, overrides)
    launcher, sweeper = (
        str(setting(f"{part}._target_")).rpartition(".")[2] for part in ("launcher", "sweeper")
    )
    return SweepSettings(
        overrides=loader.listed_sweeps(overrides),
        launcher=launcher,
        is_search=sweeper != _BASIC_SWEEPER,
        # The plugin's default is a member of an enum, and whatever a user writes is text.
        needs_direction=isinstance(setting("sweeper.direction"), Enum),
        own_goal=next(
            (
                (f"hydra.{key}", "max" if value == means_max else "min")
                for key, means_max in _DIRECTION_FLAGS.items()
                if (value := setting(key)) is not None
            ),
            None,
        ),
        job_gib=setting("launcher.mem_gb"),
        nodes=setting("launcher.nodes") or 1,
        tasks_per_node=setting("launcher.tasks_per_node") or 1,
    )


def points(loader: Loader, overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of each point of a grid, in the order of Hydra's job numbers."""
    axes = {text: _values(loader, text) for text in _effective(overrides)}
    if prod(map(len, axes.values())) > limits.SWEEP_POINTS:
        widest = max(axes, key=lambda text: len(axes[text]))
        message = f"this sweep exceeds the limit of {limits.SWEEP_POINTS:,} points"
        raise Fault(limits.TOO_LARGE(message, help="split it", origin=origin_of(widest)))
    return [list(point) for point in product(*axes.values())]


def job_overrides(point: Sequence[str]) -> list[str]:
    """A point's overrides of the experiment, spelt as by Hydra: `lr=0.001` for `lr=1e-3`."""
    return [
        f"{override.get_key_element()}={override.get_value_element_as_str()}"
        for override in map(parse, point)
        if not override.is_hydra_override()
    ]


def job_identity(point: Sequence[str]) -> frozenset[str]:
    """What tells a job from the others of its sweep, however its overrides are ordered or spelt."""
    return frozenset(text.lstrip("+") for text in job_overrides(point))


def _samples(loader: Loader, overrides: Sequence[str]) -> list[list[str]]:
    """A few points of a search, which hold every choice and both ends of every span."""
    axes = []
    for text in _effective(overrides):
        override = parse(text)
        if isinstance(span := override._value, IntervalSweep):
            axes.append([f"{override.get_key_element()}={end}" for end in (span.start, span.end)])
        else:
            values = _values(loader, text)
            axes.append([values[0], values[-1]] if override.is_range_sweep() else values)
    return [[axis[n % len(axis)] for axis in axes] for n in range(max(map(len, axes), default=1))]


def _sets_hydra(loader: Loader, overrides: Sequence[str]) -> bool:
    loader.search(overrides)
    if any(parse(text).is_hydra_override() for text in overrides):
        return True
    with suppress(Fault):  # checking the point reports it
        return loader.files_set_hydra(_samples(loader, overrides)[0])
    return False


def _effective(overrides: Sequence[str]) -> list[str]:
    """As in Hydra, a key's last override counts. One that sets a mapping adds to it."""
    keys = [
        (each.get_key_element(), isinstance(each._value, dict) and n)
        for n, each in enumerate(map(parse, overrides), 1)
    ]
    return list(dict(zip(keys, overrides, strict=True)).values())


def _values(loader: Loader, text: str) -> list[str]:
    override: Override = replace(parse(text), config_loader=loader)
    if not override.is_sweep_override():
        return [text]
    if isinstance(override._value, RangeSweep):
        # Shuffling would list the whole range before the limit could refuse it.
        override._value = replace(override._value, shuffle=False)
    try:
        values = list(islice(override.sweep_string_iterator(), limits.SWEEP_POINTS + 1))
    except (HydraException, ValueError):
        values = []
    if not values or override.is_hydra_override():
        raise Fault(
            UNWANTED_SWEEP(
                "this sweep has no points that can be listed",
                help="sweep a key of the experiment, with `a,b`, `range(1,9)` or `glob(*)`",
                origin=origin_of(text),
            )
        )
    return [f"{override.get_key_element()}={value}" for value in values]
