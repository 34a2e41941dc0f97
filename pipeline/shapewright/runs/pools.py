"""Turns a sweep's folder, given as a frozen policy's `run`, into the list of its runs."""

import os
import re
from dataclasses import replace
from pathlib import Path

from shapewright.config import Config
from shapewright.config.merging import select, walk
from shapewright.config.resolving import resolve
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.fault import blaming
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.runs.folder import RunFolder
from shapewright.tracking.run_files import OUTCOME, runs_under

_RUN_KEY = re.compile(r"(eval\.tasks\.[^.]+\.)?(eval\.)?policies\.[^.]+\.run")


def with_pools_listed(config: Config) -> Config:
    """Returns the config with those runs listed, so that a stored run keeps its pool."""
    written = None
    for key, value in walk(config.resolved.values, ""):
        if not _RUN_KEY.fullmatch(key):
            continue
        place = config.canonical(key)
        keys = [f"{place}.{i}" for i in range(len(value))] if isinstance(value, list) else [place]
        with config.locating():
            members = [_members(config, config.canonical(item)) for item in keys]
        if any(members):
            written = written or replace(config.written.next_layer(), layer=config.written.layer)
            texts = [select(config.written.tree, config.canonical(item)) for item in keys]
            runs = [
                run
                for text, names in zip(texts, members, strict=True)
                for run in [f"{text}/{name}" for name in names] or [text]
            ]
            holder, _, name = place.rpartition(".")
            select(written.tree, holder)[name] = runs
            written.history |= {f"{place}.{i}": config.history(place) for i in range(len(runs))}
    return replace(config, written=written, resolved=resolve(written.tree)) if written else config


def _members(config: Config, key: str) -> list[str]:
    """Returns the runs in the folder at `key`, as relative paths. Empty if it is itself a run."""
    name = os.path.expanduser(str(config.value(key)))  # noqa: PTH111
    paths = [place / name for place in config.places(key) if os.path.exists(place / name)]  # noqa: PTH110
    if not (config.value(key) and paths) or (paths[0] / OUTCOME).exists():
        return []
    with blaming(key):
        return [
            run.relative_to(paths[0]).as_posix().replace("${", r"\${")
            for run in finished_runs(paths[0])
        ]


def finished_runs(folder: Path) -> list[Path]:
    """Returns the runs under a folder. Raises a Fault if some have not finished."""
    runs = runs_under(folder)
    if others := [
        run.relative_to(folder) for run in runs if RunFolder(run).outcome().status != "finished"
    ]:
        message = f"{len(others):,} of the {len(runs):,} runs in this folder have not finished"
        fix = "finish them, or name the runs to use one by one"
        raise Fault(FOLDER_UNUSABLE(message, notes=[f"such as {listing(others[:3])}"], help=fix))
    return runs
