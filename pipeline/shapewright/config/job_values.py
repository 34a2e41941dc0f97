"""Provides the values of `${hydra:...}` before Hydra has started a job."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, read_write
from omegaconf.errors import OmegaConfBaseException

APP = "shapewright"
"""Hydra's name for the job."""


@contextmanager
def as_current(config: DictConfig) -> Iterator[None]:
    """Makes `${hydra:...}` read from `config` inside the block."""
    holder = HydraConfig.instance()
    outer = holder.cfg
    holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = outer


@contextmanager
def as_first_job(config: DictConfig) -> Iterator[None]:
    """Like `as_current`, with placeholders for the job's number, id and output folder."""
    config.hydra.job.update(num=0, id="0")
    with as_current(config):
        runtime = HydraConfig.get().runtime
        with suppress(OmegaConfBaseException), read_write(runtime):  # type: ignore[arg-type]
            runtime.output_dir = str(Path(str(HydraConfig.get().run.dir)).absolute())
        yield
