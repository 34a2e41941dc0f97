"""Finds the runs whose policies a config takes, and keeps a copy of each in the run's folder."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.config import Config
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, FOLDER_UNUSABLE
from shapewright.jobs.compatibility import planned_anew
from shapewright.jobs.folder import RunFolder, read_record, write_text
from shapewright.plan import Device, FixedPlan, InitPlan, Plan

if TYPE_CHECKING:
    from shapewright.runtime.learning.trained import Borrowed


class Source(NamedTuple):
    """Where a trained policy lies."""

    stored: Plan
    """With the folders in which its modules are now."""
    weights: Path
    """A checkpoint, or a folder of them."""

    @classmethod
    def at(cls, path: Path) -> "Source":
        """Takes a run's folder, or one of its checkpoints."""
        folder = RunFolder.of(path)
        folders, stored = folder.module_folders(), folder.plan()
        if path.is_file() and path.suffix != ".pt":
            raise Fault(FOLDER_UNUSABLE(f"`{path}` is no checkpoint", help="name the run's folder"))
        if stored is None or not (path.is_file() or any(folder.checkpoints.glob("*.pt"))):
            raise Fault(CHECKPOINT_FAILED(f"`{path}` has no checkpoint yet"))
        weights = path if path.is_file() else folder.checkpoints
        return cls(stored.model_copy(update={"folders": folders}), weights)

    def plan(self, device: Device = "cpu") -> Plan:
        """Returns today's Plan for it, since no stored recipe is built."""
        return planned_anew(self.stored).model_copy(update={"device": device})


def read_run(config: Config, key: str) -> Plan:
    """Returns the Plan of the run that a key names. It reads no weights."""
    with _blaming(key):
        return _named(config, key).plan()


def named_runs(policies: Sequence[FixedPlan], init: InitPlan | None = None) -> dict[str, str]:
    """Returns a key of the config for each run that these name."""
    keys = {each.run: f"{each.key}.run" for each in policies if each.run}
    return keys | ({init.run: "init.run"} if init else {})


def borrow(
    config: Config, runs: dict[str, str], device: Device, warn: Warn, into: RunFolder | None = None
) -> "Borrowed":
    """Loads `named_runs`. A copy of each that has none yet goes `into` a run's folder."""
    from shapewright.runtime import checkpoints
    from shapewright.runtime.learning.trained import Trained

    borrowed = {}
    for run, key in runs.items():
        with _blaming(key):
            source = _named(config, key)
            state = checkpoints.of_run(source.weights, warn)["team"]
            borrowed[run] = Trained(source.plan(device), state)
        if into and source.weights != (copy := _copy_in(into.path, run)):
            checkpoints.write(copy, {"team": state}, keep=1)
            write_text(copy.with_suffix(".json"), source.stored.model_dump_json())
    return borrowed


def _copy_in(folder: Path, run: str) -> Path:
    """Returns the place of a copy's weights. It is whole once its Plan lies beside them."""
    name = hashlib.sha256(os.fsencode(run)).hexdigest()[:12]
    return RunFolder(folder).borrowed / f"run-{name}.pt"


def _named(config: Config, key: str) -> Source:
    """A stored run's copy goes before the run that it is of, which may have changed since."""
    shown = str(config.shown(key))
    copy = _copy_in(config.run_folder, shown) if config.run_folder else None
    if copy and copy.with_suffix(".json").exists():
        return Source(read_record(copy.with_suffix(".json"), Plan), copy)
    given, places = os.path.expanduser(str(config.value(key))), config.places(key)  # noqa: PTH111
    for place in places:
        if os.path.exists(place / given):  # noqa: PTH110 - a Path raises on some text
            return Source.at(place / given)
    notes = [] if Path(given).is_absolute() else [f"it was looked for in {listing(places)}"]
    raise Fault(FOLDER_UNUSABLE(f"there is no run at `{shown}`", notes=notes))


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault(*(replace(each, keys=(key,)) for each in fault.diagnostics)) from None
