"""The blueprint: the Plans that rank 0 (the leader) sends to the other ranks (the followers).

A Plan names code to import, and anyone who can reach the run's ports could send a Plan. So a
follower started by the leader compares the blueprint with a digest from a private pipe. A follower
started by `torchrun` or Slurm compares it with the Plan of its own command.
"""

import json
import sys
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from shapewright.component.frozen import Frozen
from shapewright.config import Config
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED
from shapewright.diagnostics.wording import abridged
from shapewright.plan import Plan
from shapewright.runs.planning import check_config
from shapewright.runs.pools import with_pools_listed
from shapewright.runs.source_runs import named_runs, read_run


class Blueprint(Frozen):
    """What rank 0 sends the other ranks to build their Trainers: Plans, and the run's folder."""

    plan: Plan
    source_runs: dict[str, Plan]
    """The Plan of each source run, by a name such as `init: runs/a`."""
    folder: str


def digest_of(dump: dict[str, Any]) -> bytes:
    return sha256(json.dumps(dump).encode()).digest()


def from_parent(dump: dict[str, Any]) -> Blueprint:
    """Parses the Plans sent by rank 0. Raises unless their hash is the one it wrote to stdin."""
    digest = digest_of(dump)
    if sys.stdin.buffer.read(len(digest)) != digest:
        raise Fault(PROCESS_FAILED("the Plan that arrived is not the one that process 0 has sent"))
    return Blueprint.model_validate(dump)


def for_own_command(dump: dict[str, Any], config: Config) -> Blueprint:
    """Parses the Plans sent by rank 0. Raises unless they name the same code as our `config`."""
    blueprint = Blueprint.model_validate(dump)
    dataset = blueprint.plan.dataset
    verdict = check_config(config := with_pools_listed(config), dataset.steps if dataset else None)
    if verdict.plan is None:
        raise Fault(*verdict.diagnostics)
    keys = named_runs(verdict.plan.all_fixed_policies, verdict.plan.init)
    with config.locating():
        source_runs = {
            name: _verified(blueprint.source_runs[name], read_run(config, key))
            for name, key in keys.items()
            if name in blueprint.source_runs
        }
    plan = _verified(blueprint.plan, verdict.plan)
    return Blueprint(plan=plan, source_runs=source_runs, folder=blueprint.folder)


def _verified(received: Plan, local: Plan) -> Plan:
    """Returns the Plan `received` from rank 0, with the paths of this process's `local` Plan.

    Raises a Fault if any other string differs, since it could name code to import. Numbers and the
    device may differ: rank 0 adapts some when it resumes a run.
    """
    paths: dict[str, Any] = {"folders": local.folders, "config": local.config}
    if received.env and local.env:
        source = received.env.source.model_copy(update={"folders": local.env.source.folders})
        paths["env"] = received.env.model_copy(update={"source": source})
    if received.dataset and local.dataset:
        paths["dataset"] = received.dataset.model_copy(update={"source": local.dataset.source})
    plan = received.model_copy(update=paths | {"defaults": local.defaults})
    actual, expected = (set(_texts(p.model_dump(exclude={"device"}))) for p in (plan, local))
    if keys := sorted({".".join(map(str, key)) for key, _ in actual ^ expected}):
        message = "process 0 has sent a Plan that this process's own command does not give"
        notes = abridged([f"`{key}` differs" for key in keys], 4)
        fix = "give every machine the same command, files and version of Shapewright"
        raise Fault(PROCESS_FAILED(message, notes=notes, help=fix))
    return plan


def _texts(value: Any, *key: object) -> Iterator[tuple[tuple[object, ...], str | None]]:
    """Yields `(path, repr)` per leaf of nested data, to compare Plans. A number's repr is None."""
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, *key, name)
    else:
        yield key, None if isinstance(value, int | float | None) else repr(value)
