"""Loads the config of a stored run, and finds the modules that the run uses."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapewright.config import Config, Loader
from shapewright.config.migration import migrated
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.runs.folder import CONFIG, RunFolder
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.trust import distrust_reason, is_trusting, refuse_named_code
from shapewright.usercode.copies import read_copy
from shapewright.usercode.discovery import CODE_UNUSABLE, NO_CODE, find_sources, imported_by


def load_config(folder: RunFolder, overrides: Sequence[str] = ()) -> Config:
    """Returns the config that the run began with, with the overrides applied."""
    folder.outcome()  # raises if this is no run's folder
    if not folder.has_begun:
        raise Fault(FOLDER_UNUSABLE(f"`{folder.path}` has no `{CONFIG}`: its run never began"))
    loader = Loader(None, folder.path)
    loader.folders = module_folders(folder, current=any(map(is_code_current, overrides)))
    config, plan = replace(loader.compose(overrides), run_folder=folder.path), folder.plan()
    return migrated(config, plan) if plan else config


def module_folders(folder: RunFolder, *, current: bool = False) -> tuple[str, ...]:
    """Returns the folders to import the user's code from, with the run's `code/` unless `current`.

    Raises a Fault if an untrusted run would execute code. An untrusted run that names only presets
    gets no folders, since a file in them could shadow a library.
    """
    if not is_trusting() and (reason := distrust_reason(folder, with_code=not current)):
        refuse_named_code(folder, reason)
        return NO_CODE
    outcome = folder.outcome()
    moved = [relocated(path, outcome.place, folder.path) for path in outcome.folders]
    folders = tuple(dict.fromkeys([*moved, *outcome.folders]))
    if outcome.has_copy and not current:
        read_copy(folder.code)  # raises if the copy is damaged
        return *folders, str(folder.code.absolute())
    if not current and tuple(moved) != outcome.folders:
        _refuse_two_versions(folder, moved, outcome.folders)
    return folders


def check_surroundings(folder: RunFolder, config: Config, warn: Warn) -> None:
    """Raises if an environment variable changed since the run began, and warns of edited code."""
    refuse_other_variables(config, folder.provenance(), warn)
    modules = read_copy(folder.code) if str(folder.code.absolute()) in config.folders else {}
    edited = [m.path for m in modules.values() if m.path.exists() and not m.is_current()]
    if edited:
        message = f"the run uses its own copy of {listing(edited[:3])}, which has changed since"
        warn(CODE_UNUSABLE(message, help="`code=current` uses today's files").as_warning())


def relocated(path: str, before: str | None, now: Path) -> str:
    """Returns where `path` is if it moved along with a run's folder from `before` to `now`.

    Returns `path` unchanged if nothing exists at the new location.
    """
    moved = before and os.path.normpath(now.absolute() / os.path.relpath(path, before))
    return moved if moved and Path(moved).exists() else path


def is_code_current(override: str) -> bool:
    return override.lstrip("+").replace("'", "").replace('"', "") == "code=current"


def _refuse_two_versions(folder: RunFolder, moved: Sequence[str], original: Sequence[str]) -> None:
    """Raises a Fault if a user's module differs between a moved run's old and new locations."""
    targets = imported_by(plan.config) if (plan := folder.plan()) else []
    here, there = (find_sources(targets, paths, is_limited=False) for paths in (moved, original))
    for name in here:
        if name in there and here[name].text != there[name].text:
            message = f"the run has no copy of `{name}`, and there are two versions of it"
            notes = [f"`{there[name].path}` is where it was", f"`{here[name].path}` is here"]
            fix = "open the run where it was, or pass `code=current` to use the version here"
            raise Fault(CODE_UNUSABLE(message, notes=notes, help=fix))
