"""Finds the runs whose policies a config takes, and keeps a copy of each in the run's folder."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.checker.borrowing import UNCERTAIN
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.fault import blaming
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, FOLDER_UNUSABLE
from shapewright.jobs.compatibility import planned_anew
from shapewright.jobs.folder import RunFolder, read_record, relocated
from shapewright.jobs.redaction import redacted
from shapewright.outputs import write_text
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
    with blaming(key):
        return _named(config, key).plan()


def named_runs(policies: Sequence[FixedPlan], init: InitPlan | None = None) -> dict[str, str]:
    """Returns a key of the config for the `loan` of each run that these name."""
    keys = {each.loan: f"{each.key}.run" for each in policies if each.run}
    return keys | ({init.loan: "init.run"} if init else {})


def borrow(
    config: Config, runs: dict[str, str], device: Device, warn: Warn, into: RunFolder | None = None
) -> "Borrowed":
    """Loads `named_runs`. A copy of each that has none yet goes `into` a run's folder."""
    from shapewright.runtime import checkpoints
    from shapewright.runtime.learning.trained import Trained

    borrowed = {}
    for loan, key in runs.items():
        with blaming(key):
            source = _named(config, key)
            state = checkpoints.of_run(source.weights, warn)["team"]
            borrowed[loan] = Trained(plan := source.plan(device), state)
        for warning in _strayed_modules(plan, config, key):
            warn(config.locate(warning))
        if into and source.weights != (copy := _copy_in(into, config, key)):
            checkpoints.write(copy, {"team": state}, keep=1)
            write_text(copy.with_suffix(".json"), _to_keep(source.stored, config).model_dump_json())
    return borrowed


def _named(config: Config, key: str) -> Source:
    """A stored run's copy goes before the run that it is of, which may have changed since."""
    given, places = os.path.expanduser(str(config.value(key))), config.places(key)  # noqa: PTH111
    # Unlike a Path's, this `exists` raises on no text.
    paths = [place / given for place in places if os.path.exists(place / given)]  # noqa: PTH110
    holders = [config.run_folder] if config.run_folder else [] if paths else places
    for folder in map(RunFolder, holders):
        if (copy := _copy_in(folder, config, key)).with_suffix(".json").exists():
            return _copied(copy, folder, paths)
    if paths:
        return Source.at(paths[0])
    notes = [] if Path(given).is_absolute() else [f"it was looked for in {listing(places)}"]
    raise Fault(FOLDER_UNUSABLE(f"there is no run at `{config.shown(key)}`", notes=notes))


def _copy_in(folder: RunFolder, config: Config, key: str) -> Path:
    """Returns the place of a copy's weights. It is whole once its Plan lies beside them."""
    name = hashlib.sha256(os.fsencode(str(config.shown(key)))).hexdigest()[:12]
    return folder.borrowed / f"{key.partition('.')[0]}-{name}.pt"


def _copied(copy: Path, holder: RunFolder, originals: Sequence[Path]) -> Source:
    """Its modules are where they were, or have moved along with either run."""
    stored, place = read_record(copy.with_suffix(".json"), Plan), holder.outcome().place
    folders = [*(relocated(each, place, holder.path) for each in stored.folders), *stored.folders]
    for path in originals[:1]:
        with suppress(Fault):
            folders += RunFolder.of(path).module_folders()
    return Source(stored.model_copy(update={"folders": tuple(dict.fromkeys(folders))}), copy)


def _to_keep(stored: Plan, config: Config) -> Plan:
    """Returns a Plan without the paths that might show what the config reads from a variable."""
    written = str(config.resolved.public)
    folders = tuple(each for each in stored.folders if redacted(each, written) == each)
    kept: dict[str, object] = {"folders": folders, "env": None}  # the env is planned anew anyway
    if stored.dataset:
        unread = stored.dataset.source.model_copy(update={"path": "", "files": {}})
        kept["dataset"] = stored.dataset.model_copy(update={"source": unread})
        kept["config"] = {**stored.config, "dataset": {**stored.config["dataset"], "path": ""}}
    return stored.model_copy(update=kept)


def _strayed_modules(plan: Plan, config: Config, key: str) -> Iterator[Diagnostic]:
    """Yields a warning where a policy's module is gone, and this config's namesake is taken."""
    recipes = [each.recipe for own in plan.learning.values() for each in own.networks.values()]
    recipes += [each.recipe for each in (*plan.transforms, *plan.sample_transforms)]
    targets = [each.get("target") for each in recipes]
    for module in sorted({target.partition(".")[0] for target in targets if target}):
        own, other = (PathFinder.find_spec(module, each.folders) for each in (plan, config))
        if other and not own:
            message = f"that run's module `{module}` is gone, so `{other.origin}` is taken for it"
            yield UNCERTAIN(message, key, help="make sure that its code is the same")
