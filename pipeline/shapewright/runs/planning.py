"""Turns a config into a Plan, reading the dataset and the source runs that the config names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright.checker import Verdict, plan_config
from shapewright.checker.resources import TOO_BIG
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import has_errors
from shapewright.plan import DatasetHead, DataSource, Plan
from shapewright.runs.pools import with_pools_listed
from shapewright.runs.source_runs import read_run
from shapewright.shapes import Specs


class CheckedConfig(NamedTuple):
    """A config that has no errors."""

    config: Config
    plan: Plan
    verdict: Verdict


def check_config(config: Config, steps: int | None = None, trained: Plan | None = None) -> Verdict:
    """Returns a config's diagnostics and Plan, reading any dataset's first rows and source runs.

    `steps` is the dataset's length, if known. `trained` is the stored Plan of a reopened run.
    """
    config = with_pools_listed(config)
    return plan_config(config, read_head=_head, read_run=read_run, steps=steps, trained=trained)


def check_for_run(config: Config, steps: int | None = None) -> CheckedConfig:
    """Checks a config, or raises a Fault if it cannot train here. `steps` is a dataset's length."""
    verdict = check_config(config := with_pools_listed(config), steps)
    diagnostics = with_memory_errors(verdict.diagnostics)
    if verdict.plan is None or has_errors(diagnostics):
        raise Fault(*diagnostics)
    return CheckedConfig(config, verdict.plan, verdict)


def with_memory_errors(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Returns the diagnostics, with the warning that memory is too small turned into an error."""
    # `check` only warns, since it may run on another machine.
    return [replace(d, severity="error") if d.code == TOO_BIG.id else d for d in diagnostics]


def _head(source: DataSource, specs: Specs) -> DatasetHead:
    from shapewright.dataset.loading import head  # numpy loads only where there is a dataset

    return head(source, specs)
