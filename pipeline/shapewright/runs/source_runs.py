"""Loads the source runs that `init` and frozen policies name, and copies them into the new run."""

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
from shapewright.runs.archive import RunArchive
from shapewright.runs.compatibility import config_of, replan
from shapewright.runs.folder import RunFolder, read_record
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.redaction import redacted
from shapewright.runs.reopening import module_folders, relocated
from shapewright.runs.trust import distrust_reason, is_trusting
from shapewright.tracking.run_files import list_checkpoints
from shapewright.usercode.copies import is_copy, read_copy
from shapewright.usercode.discovery import CODE_UNUSABLE, NO_CODE, Module, find_sources, imported_by

if TYPE_CHECKING:
    from shapewright.learning.learners import SourceRuns

_POLICY_SECTIONS = ("model", "algorithm", "transforms", "buffer.transforms")
"""The config sections that still apply when a policy plays in another run."""


class SourceRun(NamedTuple):
    """The Plan and the weights of a trained run."""

    stored: Plan
    """The Plan that the run saved, with its import folders updated to where they are now."""
    weights: Path
    """A checkpoint, or a folder of them."""

    @classmethod
    def at(cls, path: Path, *, current: bool = False, to_execute: bool = True) -> "SourceRun":
        """Opens a run's folder or checkpoint. `current` uses today's user code, not the run's copy.

        Pass `to_execute=False` to only read the Plan, which needs no `--trust`.
        """
        folder = RunFolder.of(path)
        folders: tuple[str, ...] = NO_CODE
        if to_execute or is_trusting() or not distrust_reason(folder):
            folders = module_folders(folder, current=current)
        if path.is_file() and path.suffix != ".pt":
            raise Fault(FOLDER_UNUSABLE(f"`{path}` is no checkpoint", help="name the run's folder"))
        stored = folder.plan()
        if stored is None or not (path.is_file() or list_checkpoints(folder.checkpoints)):
            raise Fault(CHECKPOINT_FAILED(f"`{path}` has no checkpoint yet"))
        if to_execute:
            refuse_other_variables(config_of(stored), folder.provenance(), ignore, _POLICY_SECTIONS)
        return cls(stored.with_folders(folders), path if path.is_file() else folder.checkpoints)

    def plan(self, device: Device = "cpu") -> Plan:
        """Returns a new Plan of the run's config, for `device`. Saved recipes may be outdated."""
        return replan(self.stored).model_copy(update={"device": device})


def read_run(config: Config, key: str) -> Plan:
    """Returns the Plan of the run that a config key names, without loading weights or code."""
    with blaming(key):
        return _find(config, key, to_execute=False).plan()


def named_runs(policies: Sequence[FixedPlan], init: InitPlan | None = None) -> dict[str, str]:
    """Maps each source run's name to the config key of its path: `{"init: runs/a": "init.run"}`."""
    keys = {policy.source_key: policy.run_key for policy in policies if policy.run}
    return keys | ({init.source_key: "init.run"} if init else {})


def load_source_runs(
    config: Config, runs: dict[str, str], device: Device, warn: Warn, into: RunArchive | None = None
) -> "SourceRuns":
    """Loads each source run's Plan and weights, by name, and copies them `into` the new run.

    `runs` maps each name to the config key that holds the run's path.
    """
    from shapewright.backend import checkpoints
    from shapewright.learning.learners import Trained

    source_runs = {}
    for name, key in runs.items():
        with blaming(key):
            source = _find(config, key, to_execute=True)
            state = checkpoints.of_run(source.weights, warn)["team"]
            plan = source.plan(device)
            _refuse_shadowing(plan, config)
            if into and source.weights != (copy := _copy_path(into.folder, config, key)):
                checkpoints.write(copy, {"team": state})
                code = _modules_to_copy(plan, config, copy.with_suffix(""))
                into.write_source_run(copy, _plan_to_copy(source.stored, config), code)
                if code:
                    folders = [path for path in plan.folders if not is_copy(path)]
                    plan = plan.with_folders([*folders, str(copy.with_suffix("").absolute())])
            source_runs[name] = Trained(plan, state)
    return source_runs


def _find(config: Config, key: str, *, to_execute: bool) -> SourceRun:
    """Opens the source run whose path is at config `key`, or the copy that this run made of it."""
    name, places = os.path.expanduser(str(config.value(key))), config.places(key)  # noqa: PTH111
    # `Path.exists` raises on some strings, such as very long ones.
    paths = [place / name for place in places if os.path.exists(place / name)]  # noqa: PTH110
    # If the source run is gone, a run's folder beside the config may still have a copy.
    fallback = [] if paths else places
    for folder in map(RunFolder, [config.run_folder] if config.run_folder else fallback):
        # The Plan is written last, so it marks a complete copy.
        if (copy := _copy_path(folder, config, key)).with_suffix(".json").exists():
            is_other_run = to_execute and not config.run_folder
            is_trusted = (module_folders(folder) if is_other_run else config.folders) != NO_CODE
            stored = read_record(copy.with_suffix(".json"), Plan)
            folders = _folders_of(copy, stored, folder, paths) if is_trusted else NO_CODE
            return SourceRun(stored.with_folders(folders), copy)
    if paths:
        return SourceRun.at(paths[0], to_execute=to_execute)
    notes = [] if Path(name).is_absolute() else [f"it was looked for in {listing(places)}"]
    raise Fault(FOLDER_UNUSABLE(f"there is no run at `{config.printable_value(key)}`", notes=notes))


def _copy_path(folder: RunFolder, config: Config, key: str) -> Path:
    """Returns the file in a run's `borrowed/` for the weights of the source run at config `key`."""
    name = hashlib.sha256(os.fsencode(str(config.printable_value(key)))).hexdigest()[:12]
    return folder.borrowed / f"{key.partition('.')[0]}-{name}.pt"


def _folders_of(copy: Path, stored: Plan, run: RunFolder, originals: Sequence[Path]) -> list[str]:
    """Returns a source run's import folders. `copy` is the copy of its weights inside `run`."""
    place = run.outcome().place
    folders = [*(relocated(path, place, run.path) for path in stored.folders), *stored.folders]
    if is_copy(code := copy.with_suffix("").absolute()):
        folders.append(str(code))
    elif originals:  # up to version 0.2, modules were not copied
        with suppress(Fault):
            folders += module_folders(RunFolder.of(originals[0]))
    return list(dict.fromkeys(folders))


def _modules_to_copy(plan: Plan, config: Config, folder: Path) -> dict[str, Module]:
    """Returns a source run's modules to copy, hiding paths that reveal an environment variable."""
    if plan.folders == NO_CODE:
        return {}
    if copy := next(filter(is_copy, plan.folders), None):
        sources = read_copy(Path(copy))
    else:
        sources = find_sources(imported_by(plan.config), plan.folders)
    written = str(config.resolved.public)
    return sources | {
        name: module._replace(path=folder / module.path.name)
        for name, module in sources.items()
        if redacted(str(module.path), written) != str(module.path)
    }


def _plan_to_copy(stored: Plan, config: Config) -> Plan:
    """Returns a source run's Plan, without paths that might reveal an environment variable."""
    written = str(config.resolved.public)
    folders = tuple(f for f in stored.folders if redacted(f, written) == f and not is_copy(f))
    fields: dict[str, object] = {"folders": folders, "env": None}  # the env is planned again anyway
    if stored.dataset:
        unread = stored.dataset.source.model_copy(update={"path": "", "files": {}})
        fields["dataset"] = stored.dataset.model_copy(update={"source": unread})
        fields["config"] = {**stored.config, "dataset": {**stored.config["dataset"], "path": ""}}
    return stored.model_copy(update=fields)


def _refuse_shadowing(plan: Plan, config: Config) -> None:
    """Raises a Fault if a source run's missing module would resolve to the new run's namesake."""
    if any(map(is_copy, plan.folders)) or config.value("code") == "current":
        return
    networks = [net for learner in plan.learning.values() for net in learner.networks.values()]
    targets = [target for network in networks for target in imported_by(network.recipe)]
    targets += [
        step.recipe.get("target", "") for step in (*plan.transforms, *plan.sample_transforms)
    ]
    for module in sorted({target.partition(".")[0] for target in targets if target}):
        other = PathFinder.find_spec(module, config.folders)
        if other and not PathFinder.find_spec(module, plan.folders):
            message = f"that run has no copy of its module `{module}`, which is gone"
            fix = f"if `{other.origin}` is the same code, pass `code=current`"
            raise Fault(CODE_UNUSABLE(message, help=fix))
