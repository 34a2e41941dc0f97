"""Finds the runs whose policies a config takes, and keeps a copy of each in the run's folder."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.config import Config
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.fault import blaming
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, FOLDER_UNUSABLE
from shapewright.plan import Device, FixedPlan, InitPlan, Plan
from shapewright.runs.archive import Keeper
from shapewright.runs.compatibility import planned_anew, stored_config
from shapewright.runs.folder import RunFolder, read_record, relocated
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.redaction import redacted
from shapewright.runs.trust import is_trusting
from shapewright.tracking.checkpoint_files import listed
from shapewright.usercode.copies import is_copy, read_copy
from shapewright.usercode.discovery import CODE_UNUSABLE, NO_CODE, Module, find_sources, imported_by

if TYPE_CHECKING:
    from shapewright.learning.trained import Borrowed

_OF_A_POLICY = ("model", "algorithm", "transforms", "buffer.transforms")
"""The sections of a config that come along when its policy plays in another run."""


class Source(NamedTuple):
    """Where a trained policy lies."""

    stored: Plan
    """With the folders in which its modules are now."""
    weights: Path
    """A checkpoint, or a folder of them."""

    @classmethod
    def at(cls, path: Path, *, current: bool = False, to_execute: bool = True) -> "Source":
        """Takes a run's folder, or one of its checkpoints. `current` is for `code=current`.

        Unless it is `to_execute`, a run that is not trusted is read too, and has no folders.
        """
        folder = RunFolder.of(path)
        folders: tuple[str, ...] = NO_CODE
        folder.outcome()
        if to_execute or is_trusting() or not folder.distrust():
            folders = folder.module_folders(current=current)
        if path.is_file() and path.suffix != ".pt":
            raise Fault(FOLDER_UNUSABLE(f"`{path}` is no checkpoint", help="name the run's folder"))
        if (stored := folder.plan()) is None or not (path.is_file() or listed(folder.checkpoints)):
            raise Fault(CHECKPOINT_FAILED(f"`{path}` has no checkpoint yet"))
        if to_execute:
            refuse_other_variables(stored_config(stored), folder.provenance(), ignore, _OF_A_POLICY)
        return cls(stored.with_folders(folders), path if path.is_file() else folder.checkpoints)

    def plan(self, device: Device = "cpu") -> Plan:
        """Returns today's Plan for it, since no stored recipe is built."""
        return planned_anew(self.stored).model_copy(update={"device": device})


def read_run(config: Config, key: str) -> Plan:
    """Returns the Plan of the run that a key names. It reads no weights, and executes nothing."""
    with blaming(key):
        return _named(config, key, to_execute=False).plan()


def named_runs(policies: Sequence[FixedPlan], init: InitPlan | None = None) -> dict[str, str]:
    """Returns a key of the config for the `loan` of each run that these name."""
    keys = {each.loan: f"{each.key}.run" for each in policies if each.run}
    return keys | ({init.loan: "init.run"} if init else {})


def borrow(
    config: Config, runs: dict[str, str], device: Device, warn: Warn, into: Keeper | None = None
) -> "Borrowed":
    """Loads `named_runs`. A copy of each that has none yet goes `into` a run's folder."""
    from shapewright.backend import checkpoints
    from shapewright.learning.trained import Trained

    borrowed = {}
    for loan, key in runs.items():
        with blaming(key):
            source = _named(config, key, to_execute=True)
            state = checkpoints.of_run(source.weights, warn)["team"]
            plan = source.plan(device)
            _refuse_namesakes(plan, config)
            if into and source.weights != (copy := _copy_in(into.folder, config, key)):
                checkpoints.write(copy, {"team": state})
                code = _code_to_keep(plan, config, copy.with_suffix(""))
                into.keep_borrowed(copy, _to_keep(source.stored, config), code)
                if code:
                    folders = [each for each in plan.folders if not is_copy(each)]
                    plan = plan.with_folders([*folders, str(copy.with_suffix("").absolute())])
            borrowed[loan] = Trained(plan, state)
    return borrowed


def _named(config: Config, key: str, *, to_execute: bool) -> Source:
    """A stored run's copy goes before the run that it is of, which may have changed since."""
    given, places = os.path.expanduser(str(config.value(key))), config.places(key)  # noqa: PTH111
    # Unlike a Path's, this `exists` raises on no text.
    paths = [place / given for place in places if os.path.exists(place / given)]  # noqa: PTH110
    holders = [config.run_folder] if config.run_folder else [] if paths else places
    for folder in map(RunFolder, holders):
        if (copy := _copy_in(folder, config, key)).with_suffix(".json").exists():
            own = (
                folder.module_folders() if to_execute and not config.run_folder else config.folders
            )
            is_trusted = own != NO_CODE
            stored = read_record(copy.with_suffix(".json"), Plan)
            folders = _folders_of(copy, stored, folder, paths) if is_trusted else NO_CODE
            return Source(stored.with_folders(folders), copy)
    if paths:
        return Source.at(paths[0], to_execute=to_execute)
    notes = [] if Path(given).is_absolute() else [f"it was looked for in {listing(places)}"]
    raise Fault(FOLDER_UNUSABLE(f"there is no run at `{config.shown(key)}`", notes=notes))


def _copy_in(folder: RunFolder, config: Config, key: str) -> Path:
    """Returns the place of a copy's weights. It is whole once its Plan lies beside them."""
    name = hashlib.sha256(os.fsencode(str(config.shown(key)))).hexdigest()[:12]
    return folder.borrowed / f"{key.partition('.')[0]}-{name}.pt"


def _folders_of(
    copy: Path, stored: Plan, holder: RunFolder, originals: Sequence[Path]
) -> list[str]:
    """A copy's modules lie beside it. Up to version 0.2 they stayed with either run's project."""
    place = holder.outcome().place
    folders = [*(relocated(each, place, holder.path) for each in stored.folders), *stored.folders]
    if is_copy(code := copy.with_suffix("").absolute()):
        folders.append(str(code))
    elif originals:
        with suppress(Fault):
            folders += RunFolder.of(originals[0]).module_folders()
    return list(dict.fromkeys(folders))


def _code_to_keep(plan: Plan, config: Config, folder: Path) -> dict[str, Module]:
    """Returns another run's modules, without paths that show what the config reads as variables."""
    if plan.folders == NO_CODE:
        return {}
    if copy := next(filter(is_copy, plan.folders), None):
        sources = read_copy(Path(copy))
    else:
        sources = find_sources(imported_by(plan.config), plan.folders)
    written = str(config.resolved.public)
    return {
        name: each
        if redacted(str(each.path), written) == str(each.path)
        else each._replace(path=folder / each.path.name)
        for name, each in sources.items()
    }


def _to_keep(stored: Plan, config: Config) -> Plan:
    """Returns a Plan without the paths that might show what the config reads from a variable."""
    written = str(config.resolved.public)
    folders = tuple(
        each for each in stored.folders if redacted(each, written) == each and not is_copy(each)
    )
    kept: dict[str, object] = {"folders": folders, "env": None}  # the env is planned anew anyway
    if stored.dataset:
        unread = stored.dataset.source.model_copy(update={"path": "", "files": {}})
        kept["dataset"] = stored.dataset.model_copy(update={"source": unread})
        kept["config"] = {**stored.config, "dataset": {**stored.config["dataset"], "path": ""}}
    return stored.model_copy(update=kept)


def _refuse_namesakes(plan: Plan, config: Config) -> None:
    """Raises a Fault if a policy has lost its module, and this config has one of the same name."""
    if any(map(is_copy, plan.folders)) or config.value("code") == "current":
        return
    recipes = [each.recipe for own in plan.learning.values() for each in own.networks.values()]
    recipes += [each.recipe for each in (*plan.transforms, *plan.sample_transforms)]
    targets = [each.get("target") for each in recipes]
    for module in sorted({target.partition(".")[0] for target in targets if target}):
        own, other = (PathFinder.find_spec(module, each.folders) for each in (plan, config))
        if other and not own:
            message = f"that run has no copy of its module `{module}`, which is gone"
            fix = f"if `{other.origin}` is the same code, pass `code=current`"
            raise Fault(CODE_UNUSABLE(message, help=fix))
