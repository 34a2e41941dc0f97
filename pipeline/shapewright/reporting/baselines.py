"""Adds stored results, such as those of the published studies, to a report's tasks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapewright.config.source import shipped_results
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.diagnostics.wording import abridged
from shapewright.reporting.grouping import Config, as_label, configs_of
from shapewright.reporting.runs import find_runs
from shapewright.reporting.settings import Settings, plain
from shapewright.reporting.tasks import problem_of, with_tasks


def with_baselines(configs: Sequence[Config], folders: Sequence[Path]) -> list[Config]:
    """Adds each config in `folders` to the task that has the same env and settings, if any."""
    tasks = {_key(problem_of(config.reference)): config.task for config in configs}
    added, numbers = list(configs), {config.method: config.method_number for config in configs}
    for name in folders:
        baselines = _read(name)
        matching = [config for config in baselines if _key(problem_of(config.reference)) in tasks]
        if not matching:
            raise _no_shared_task(name, baselines, configs)
        for config in matching:
            task, method = (
                tasks[_key(problem_of(config.reference))],
                f"{config.method} ({name.name})",
            )
            number = numbers.setdefault(method, len(numbers))
            renumbered = {"number": len(added), "method_number": number}
            added.append(replace(config, task=task, method=plain(method), **renumbered))
    return added


def _read(name: Path) -> list[Config]:
    folder = name if name.is_dir() else shipped_results(name)
    if not (folder and (runs := find_runs(folder))):
        message = plain(f"the baseline `{name}` has no stored runs")
        raise Fault(FOLDER_UNUSABLE(message, help="name a folder of runs, or `published/NAME`"))
    runs = [replace(run, name=plain(f"{name.name}/{run.name}")) for run in runs]
    return with_tasks(configs_of(runs))


def _key(problem: Settings) -> frozenset[tuple[str, str]]:
    return frozenset(problem.items())


def _no_shared_task(name: Path, baselines: Sequence[Config], configs: Sequence[Config]) -> Fault:
    def described(owner: str, members: Sequence[Config]) -> list[str]:
        problems = dict.fromkeys(as_label(problem_of(config.reference)) for config in members)
        return abridged([plain(f"{owner}: {problem}") for problem in problems], 4)

    message = plain(f"the baseline `{name}` has none of this report's tasks")
    notes = [*described("the report", configs), *described("the baseline", baselines)]
    return Fault(
        FOLDER_UNUSABLE(message, notes=notes, help="use the same env, agents and arguments")
    )
