"""Passes a config to Hydra, which creates the run's folder and starts the job or the sweep."""

import logging
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from shapewright.config.hydra_errors import CANNOT_COMPOSE
from shapewright.config.loader import APP, Loader, as_current, hydra_setting
from shapewright.config.overrides import as_literal, parse
from shapewright.config.study_entries import NOT_ONE_RUN, STUDY
from shapewright.diagnostics import Fault
from shapewright.outputs import write_text

MULTIRUN = "multirun.yaml"
_NUMBER = "hydra.job.num="
_LAUNCHER_LOGS = (
    "hydra._internal.core_plugins.basic_launcher",
    "hydra_plugins.hydra_joblib_launcher",
    "hydra_plugins.hydra_submitit_launcher",
)
"""The loggers that print a line for each job. A sweep shows its own progress instead."""
T = TypeVar("T")
hydra_flags = get_args_parser
"""Returns a parser of Hydra's own flags, such as `-m` and `--cfg`."""


class Assignment(NamedTuple):
    """The output folder and the overrides that Hydra gives to one job."""

    folder: Path
    overrides: list[str]
    hydra_overrides: list[str]
    """The overrides of Hydra's own settings, which `overrides` leaves out."""


def _call_job(job: Callable[[Assignment], T], _: DictConfig) -> T:
    """Calls `job` with the current Hydra job's folder and overrides. Launchers pickle this."""
    hydra = HydraConfig.get()
    lines: Any = OmegaConf.to_container(hydra.overrides)
    for text in lines["hydra"]:
        if text.startswith(_NUMBER):  # the launcher has overwritten the number with a batch index
            with read_write(hydra.job):  # type: ignore[arg-type]
                hydra.job.num = int(text.removeprefix(_NUMBER))
    return job(Assignment(Path(hydra.runtime.output_dir), lines["task"], lines["hydra"]))


class Launch:
    """Starts the run or the sweep of one command line through Hydra."""

    def __init__(self, loader: Loader, overrides: Sequence[str], *, multirun: bool = False) -> None:
        self._loader = loader
        self._name = loader.config_name
        self._overrides = list(overrides)
        self._config = loader.for_hydra(overrides)
        self.is_sweep = multirun or self._config.hydra.mode == RunMode.MULTIRUN

    @property
    def folder(self) -> Path | None:
        """The output folder, or None if it cannot be resolved until Hydra has started."""
        section = self._config.hydra.sweep if self.is_sweep else self._config.hydra.run
        with suppress(OmegaConfBaseException), as_current(self._config):
            return Path(str(section.dir))
        return None

    def setting(self, key: str) -> Any:
        return hydra_setting(self._config, key)

    def run(self, job: Callable[[Assignment], T]) -> T:
        def guarded(assignment: Assignment) -> T | Fault:
            try:
                return job(assignment)
            except Fault as fault:
                return fault  # if it were raised, Hydra would print an extra line

        task, overrides = partial(_call_job, guarded), [*self._overrides, "hydra.mode=RUN"]
        with self._hydra() as hydra:
            result: T | Fault = hydra.run(self._name, task, overrides).return_value
        if isinstance(result, Fault):
            raise result
        return result

    def search(self, job: Callable[[Assignment], float | None], folder: Path) -> None:
        """Runs a hyperparameter search, as with Optuna. `job` returns one trial's score."""
        overrides: list[str] = []
        for text in self._overrides:
            if parse(text).is_sweep_override():
                # Optuna's sweeper would let an earlier value win over this sweep of the same key.
                key = text.partition("=")[0]
                overrides = [earlier for earlier in overrides if earlier.partition("=")[0] != key]
            overrides.append(text)
        with self._hydra() as hydra:
            hydra.multirun(self._name, partial(_call_job, job), [*overrides, *_multirun_in(folder)])

    def sweep(
        self, job: Callable[[Assignment], object], folder: Path, points: Sequence[list[str]]
    ) -> None:
        """Runs `job` through Hydra's launcher once per point, which is a list of overrides."""
        with self._hydra() as hydra:
            overrides = [*self._overrides, *_multirun_in(folder)]
            config = hydra.compose_config(self._name, overrides, RunMode.MULTIRUN, True)
            callbacks = Callbacks(config)
            callbacks.on_multirun_start(config=config, config_name=self._name)
            context, task = HydraContext(self._loader, callbacks), partial(_call_job, job)
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
            if not (folder / MULTIRUN).exists():
                write_text(folder / MULTIRUN, OmegaConf.to_yaml(config))
            size = self.setting("sweeper.max_batch_size") or -1
            size = size if size > 0 else len(points)
            for first in range(0, len(points), size):
                for result in launcher.launch(points[first : first + size], first):
                    _ = result.return_value  # raises the job's exception, if it had one
            callbacks.on_multirun_end(config=config, config_name=self._name)

    def job_subdir(self, point: Sequence[str]) -> Callable[[int], str]:
        """Returns a function that, given a job number, names the subfolder for these overrides."""
        with self._hydra():
            config = self._loader.load_sweep_config(self._config, list(point))

        def subdir(number: int) -> str:
            with self._hydra(), as_current(config), read_write(config.hydra):
                config.hydra.job.update(num=number, id=str(number))
                return str(config.hydra.sweep.subdir)

        return subdir

    def show(self, flags: Namespace) -> None:
        """Prints what `--cfg`, `--info` or `--shell-completion` asks for."""
        if flags.cfg in ("job", "all") and self._loader.compose(self._overrides).value(STUDY) == {}:
            raise Fault(NOT_ONE_RUN)
        with self._hydra() as hydra:
            if flags.cfg:
                hydra.show_cfg(self._name, self._overrides, flags.cfg, flags.package, flags.resolve)
            elif flags.info:
                hydra.show_info(flags.info, self._name, self._overrides)
            else:
                hydra.shell_completion(self._name, self._overrides)

    @contextmanager
    def _hydra(self) -> Iterator[Hydra]:
        for name in _LAUNCHER_LOGS:
            logging.getLogger(name).setLevel(logging.WARNING)
        outer = GlobalHydra.instance().hydra
        hydra = GlobalHydra.instance().hydra = Hydra(APP, self._loader)
        try:
            with as_current(self._config):
                yield hydra
        except (HydraException, OmegaConfBaseException) as error:
            reason = str(error).partition("\n")[0]
            raise Fault(CANNOT_COMPOSE(f"Hydra cannot start the job: {reason}")) from error
        finally:
            GlobalHydra.instance().hydra = outer


def with_job_folder(
    point: Sequence[str], number: int, subdir: str, *, has_begun: bool
) -> list[str]:
    """Returns a job's overrides, `point`, plus ones that fix its job number and its subfolder.

    `has_begun` is True for a job that is being resumed.
    """
    overrides = [*point, f"{_NUMBER}{number}", f"hydra.sweep.subdir={_quoted(subdir)}"]
    if has_begun:
        overrides.append("hydra.output_subdir=null")  # keeps Hydra's record of the first launch
    return overrides


def _multirun_in(folder: Path) -> list[str]:
    return [f"hydra.sweep.dir={_quoted(str(folder))}", "hydra.mode=MULTIRUN"]


def _quoted(text: str) -> str:
    return as_literal(text.replace("${", r"\${"))
