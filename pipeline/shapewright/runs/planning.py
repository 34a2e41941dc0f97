"""Turns a config into a Plan, reading the dataset and the source runs that the config names."""

from collections.abc import Sequence
from dataclasses import replace

from shapewright.checker import Verdict, plan_config
from shapewright.checker.counts import TOO_BIG
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import has_errors
from shapewright.plan import DatasetHead, DataSource, Plan
from shapewright.runs.source_runs import read_run
from shapewright.shapes import Specs


def check_config(config: Config, steps: int | None = None, trained: Plan | None = None) -> Verdict:
    """Returns the checker's verdict on a config and on the head of its dataset, if it has one."""
    return plan_config(
        config, read_head=_read_head, read_run=read_run, steps=steps, trained=trained
    )


def check_for_run(config: Config, steps: int | None = None) -> Verdict:
    """The verdict on a config that may run on this machine, or a Fault."""
    verdict = check_config(config, steps)
    diagnostics = for_running(verdict.diagnostics)
    if has_errors(diagnostics):
        raise Fault(*diagnostics)
    return verdict


def for_running(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Makes errors of what `check` only warns of, since it may be on another machine."""
    return [replace(d, severity="error") if d.code == TOO_BIG.id else d for d in diagnostics]


def _read_head(source: DataSource, specs: Specs) -> DatasetHead:
    from shapewright.dataset.loading import head  # numpy loads only where there is a dataset

    return head(source, specs)
