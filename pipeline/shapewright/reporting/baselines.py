"""Adds stored results, such as those of the published studies, to a report's tasks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapewright.config.source import PUBLISHED, published_studies, shipped_results
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.diagnostics.wording import abridged
from shapewright.reporting.grouping import Config, as_label, configs_of
from shapewright.reporting.runs import find_runs
from shapewright.reporting.settings import plain
from shapewright.reporting.tasks import return_settings, with_tasks


def with_baselines(configs: Sequence[Config], names: Sequence[Path], root: Path) -> list[Config]:
    """Adds each config of the baselines to the tasks that have the same env and settings.

    `configs` are those of the folder `root`, which is being reported.
    """
    added, numbers = list(configs), {config.method: config.method_number for config in configs}
    tasks = {config.task: config for config in configs}.values()
    for name in dict.fromkeys(names):
        label = plain(name.name if [n.name for n in names].count(name.name) == 1 else str(name))
        baselines = _read(name, label, root)
        pairs = [(own, b) for own in tasks for b in baselines if _is_same_task(own, b)]
        if not pairs:
            raise _no_shared_task(name, baselines, configs)
        for own, baseline in pairs:
            namesakes = sum(o is own and b.method == baseline.method for o, b in pairs)
            source = f"{label}, {baseline.task}" if namesakes > 1 else label
            is_named = baseline.reference.place or len(baselines) > 1
            method = f"{baseline.method} ({source})" if is_named else source
            shown = replace(
                baseline,
                label=f"{baseline.label} ({label})",
                number=len(added),
                task=own.task,
                method=method,
                method_number=numbers.setdefault(method, len(numbers)),
                is_baseline=True,
            )
            added.append(shown)
    return added


def _read(name: Path, label: str, root: Path) -> list[Config]:
    folder = name if name.is_dir() else shipped_results(name)
    if not (folder and (runs := find_runs(folder))):
        message = plain(f"the baseline `{name}` is not a folder with stored runs")
        names = ", ".join(f"`{PUBLISHED}/{study}`" for study in published_studies())
        raise Fault(FOLDER_UNUSABLE(message, help=f"name a folder of runs, or one of {names}"))
    theirs, ours = folder.resolve(), root.resolve()
    if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
        message = plain(f"the baseline `{name}` shares runs with `{root}`")
        raise Fault(FOLDER_UNUSABLE(message, help="name a folder outside it"))
    return with_tasks(configs_of([replace(run, name=f"{label}/{run.name}") for run in runs]))


def _is_same_task(first: Config, second: Config) -> bool:
    """Compares the settings that decide a return, and the packages that both configs pin."""
    ours, theirs = first.reference.config, second.reference.config
    pinned = [key for key in ours.keys() & theirs.keys() if key.startswith("env.requires.")]
    is_same_version = all(ours[key] == theirs[key] for key in pinned)
    return is_same_version and return_settings(first.reference) == return_settings(second.reference)


def _no_shared_task(name: Path, baselines: Sequence[Config], configs: Sequence[Config]) -> Fault:
    def described(owner: str, members: Sequence[Config]) -> list[str]:
        tasks = dict.fromkeys(as_label(return_settings(config.reference)) for config in members)
        return abridged([plain(f"{owner}: {task}") for task in tasks], 4)

    message = plain(f"the baseline `{name}` has none of this report's tasks")
    notes = [*described("the report", configs), *described("the baseline", baselines)]
    return Fault(
        FOLDER_UNUSABLE(message, notes=notes, help="use the same env, agents and arguments")
    )
