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
    from shapewright.runtime.learning.trained import Trained


class _Source(NamedTuple):
    stored: Plan
    """With the folders in which its modules now lie."""
    weights: Path
    """A checkpoint, or a folder of them."""


def read_run(config: Config, key: str) -> Plan:
    """Returns today's Plan for the run that a key names. It reads no weights."""
    with _at(key):
        return planned_anew(_found(config, key).stored)


def named_runs(policies: Sequence[FixedPlan], init: InitPlan | None = None) -> dict[str, str]:
    """Returns a key of the config for each run that these name."""
    keys = {each.run: f"{each.key}.run" for each in policies if each.run}
    return keys | ({init.run: "init.run"} if init else {})


def borrow(
    config: Config, runs: dict[str, str], device: Device, warn: Warn, into: RunFolder | None = None
) -> dict[str, "Trained"]:
    """Loads `named_runs`. A copy of each that has none yet goes `into` a run's folder."""
    from shapewright.runtime import checkpoints
    from shapewright.runtime.learning.trained import Trained

    borrowed = {}
    for run, key in runs.items():
        with _at(key):
            stored, weights = _found(config, key)
            state = checkpoints.of_run(weights, warn)["team"]
        if into and weights != (copy := _copy_in(into.path, run)):
            checkpoints.write(copy, {"team": state}, keep=1)
            write_text(copy.with_suffix(".json"), stored.model_dump_json())  # last: now it is whole
        borrowed[run] = Trained(planned_anew(stored).model_copy(update={"device": device}), state)
    return borrowed


def _copy_in(folder: Path, run: str) -> Path:
    name = hashlib.sha256(os.fsencode(run)).hexdigest()[:12]
    return RunFolder(folder).borrowed / f"run-{name}.pt"


def _found(config: Config, key: str) -> _Source:
    shown = str(config.shown(key))
    if (
        config.run_folder
        and (plan := _copy_in(config.run_folder, shown).with_suffix(".json")).exists()
    ):
        return _Source(read_record(plan, Plan), plan.with_suffix(".pt"))
    given, places = os.path.expanduser(str(config.value(key))), config.places(key)  # noqa: PTH111
    # Unlike a Path's, this `exists` raises on no text.
    paths = [place / given for place in places if os.path.exists(place / given)]  # noqa: PTH110
    if not paths:
        notes = [] if Path(given).is_absolute() else [f"it was looked for in {listing(places)}"]
        raise Fault(FOLDER_UNUSABLE(f"there is no run at `{shown}`", notes=notes))
    folder = RunFolder.of(paths[0])
    folders, stored = folder.module_folders(), folder.plan()
    if stored is None or not (paths[0].is_file() or any(folder.checkpoints.glob("*.pt"))):
        raise Fault(CHECKPOINT_FAILED(f"`{shown}` has no checkpoint yet"))
    weights = paths[0] if paths[0].is_file() else folder.checkpoints
    return _Source(stored.model_copy(update={"folders": folders}), weights)


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault(*(replace(each, keys=(key,)) for each in fault.diagnostics)) from None
