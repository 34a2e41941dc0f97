"""Hands a config to Hydra, which makes the run's folder and starts the job or the sweep."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from shapewright.config.complaints import CANNOT_COMPOSE
from shapewright.config.job_values import APP, as_current
from shapewright.config.loader import Loader
from shapewright.config.overrides import parse
from shapewright.diagnostics import Fault
from shapewright.outputs import write_text

MULTIRUN = "multirun.yaml"
_NUMBER = "hydra.job.num="
T = TypeVar("T")


def hydra_flags() -> ArgumentParser:
    """A parser of Hydra's own flags, such as `-m` and `--cfg`."""
    return get_args_parser()


class Assignment(NamedTuple):
    """One job, as Hydra hands it over. Its copy of the config has no origins, so it is not used."""

    folder: Path
    overrides: list[str]
    """Those of the experiment."""
    hydras: list[str]
    """Those of Hydra's own settings."""


@dataclass(frozen=True)
class _Task(Generic[T]):
    """What launchers pickle."""

    job: Callable[[Assignment], T]

    def __call__(self, _: DictConfig) -> T:
        hydra = HydraConfig.get()
        given: Any = OmegaConf.to_container(hydra.overrides)
        for text in given["hydra"]:
            if text.startswith(_NUMBER):  # the launcher has replaced it by a position in its batch
                with read_write(hydra.job):  # type: ignore[arg-type]
                    hydra.job.num = int(text.removeprefix(_NUMBER))
        return self.job(Assignment(Path(hydra.runtime.output_dir), given["task"], given["hydra"]))


class Launch:
    """One command line, as Hydra sees it."""

    def __init__(self, loader: Loader, overrides: Sequence[str], *, multirun: bool = False) -> None:
        self._loader = loader
        self._name = loader.config_name
        self._overrides = list(overrides)
        self._config = loader.for_hydra(overrides)
        self._settings = self._config.hydra
        self.is_sweep = multirun or self._settings.mode == RunMode.MULTIRUN

    @property
    def folder(self) -> Path | None:
        """Where the results will go. None if Hydra can tell only once it has started."""
        section = self._settings.sweep if self.is_sweep else self._settings.run
        try:
            with as_current(self._config):
                return Path(str(section.dir))
        except OmegaConfBaseException:
            return None

    def setting(self, key: str) -> Any:
        """One of Hydra's own, or None."""
        return OmegaConf.select(self._settings, key, throw_on_resolution_failure=False)

    def run(self, job: Callable[[Assignment], T]) -> T:
        def guarded(assignment: Assignment) -> T | Fault:
            try:
                return job(assignment)
            except Fault as fault:
                return fault  # of a raised one, Hydra would print a line of its own

        overrides = [*self._overrides, "hydra.mode=RUN"]
        with self._hydra() as hydra:
            result: T | Fault = hydra.run(self._name, _Task(guarded), overrides).return_value
        if isinstance(result, Fault):
            raise result
        return result

    def search(self, job: Callable[[Assignment], float | None], folder: Path) -> None:
        """Lets the sweeper choose the points. A job returns its score to the sweeper."""
        keys = [text.partition("=")[0] for text in self._overrides]
        # Optuna's sweeper would let a value win over a later sweep of its key.
        swept = {
            key: n for n, key in enumerate(keys) if parse(self._overrides[n]).is_sweep_override()
        }
        given = [text for n, text in enumerate(self._overrides) if n >= swept.get(keys[n], 0)]
        with self._hydra() as hydra:
            hydra.multirun(self._name, _Task(job), [*given, *_multirun_in(folder)])

    def sweep(
        self, job: Callable[[Assignment], object], folder: Path, points: Sequence[list[str]]
    ) -> None:
        """Runs a job for each point. It stands in for Hydra's sweeper, which runs a whole grid."""
        with self._hydra() as hydra:
            overrides = [*self._overrides, *_multirun_in(folder)]
            config = hydra.compose_config(self._name, overrides, RunMode.MULTIRUN, True)
            callbacks = Callbacks(config)
            callbacks.on_multirun_start(config=config, config_name=self._name)
            context = HydraContext(self._loader, callbacks)
            launcher = Plugins.instance().instantiate_launcher(context, _Task(job), config)
            if not (folder / MULTIRUN).exists():
                write_text(folder / MULTIRUN, OmegaConf.to_yaml(config))
            size = self.setting("sweeper.max_batch_size") or -1
            size = size if size > 0 else len(points)
            for first in range(0, len(points), size):
                for result in launcher.launch(points[first : first + size], first):
                    _ = result.return_value  # raises the job's exception, if it had one
            callbacks.on_multirun_end(config=config, config_name=self._name)

    def job_subdir(self, point: Sequence[str]) -> Callable[[int], str]:
        """Returns the value of `hydra.sweep.subdir` for a point, given the job's number."""
        with self._hydra():
            config = self._loader.load_sweep_config(self._config, list(point))

        def subdir(number: int) -> str:
            with self._hydra(), as_current(config), read_write(config.hydra):
                config.hydra.job.update(num=number, id=str(number))
                return str(config.hydra.sweep.subdir)

        return subdir

    def show_config(self, part: str, package: str | None, *, resolve: bool) -> None:
        with self._hydra() as hydra:
            hydra.show_cfg(self._name, self._overrides, part, package, resolve)

    def show_info(self, topic: str) -> None:
        with self._hydra() as hydra:
            hydra.show_info(topic, self._name, self._overrides)

    def complete(self) -> None:
        with self._hydra() as hydra:
            hydra.shell_completion(self._name, self._overrides)

    @contextmanager
    def _hydra(self) -> Iterator[Hydra]:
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


def placed(point: Sequence[str], number: int, subdir: str, *, has_begun: bool) -> list[str]:
    """Returns a point with the overrides that fix its job's number and folder on any launcher."""
    overrides = [*point, f"{_NUMBER}{number}", f"hydra.sweep.subdir={_quoted(subdir)}"]
    if has_begun:
        overrides.append("hydra.output_subdir=null")  # keeps Hydra's record of the first launch
    return overrides


def _multirun_in(folder: Path) -> list[str]:
    return [f"hydra.sweep.dir={_quoted(str(folder))}", "hydra.mode=MULTIRUN"]


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()
