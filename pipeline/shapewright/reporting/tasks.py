"""Splits a config's name into its task (the problem) and its method (the solution)."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.reporting.grouping import Config, as_label, differing, distinguishing, group_by
from shapewright.reporting.runs import Run
from shapewright.reporting.settings import NO_EFFECT, Settings, leaves_of, plain

_OF_TASK = re.compile(
    r"(agents|policies|eval\.(policies|max_steps)|self_play\.groups"
    r"|dataset\.(path|policies|held_out)"
    r"|env\.(?!(compiled|shape_free_args|ignore|observe_waiting|action_bounds"
    r"|metrics|metric_defaults|agent_returns)\b)\w+)(\..*)?"
    r"|self_play|step_limit"
)
"""Matches the config keys that define the task, such as the env's arguments and the opponents."""
_MAY_SET_TASK = re.compile(r"(env|dims|specs|experiment)([./@].*)?|transforms\.\d+\.steps")
"""Matches overrides' keys that may indirectly change the problem to solve, like `env`, `dims.n`."""


class Tuning(NamedTuple):
    """The hyperparameters that differ between one task's configs without showing in their names."""

    task: str
    configs: list[Config]
    values: dict[str, list[str | None]]
    """For each differing hyperparameter, its value in each compared config (None if default)."""


def with_tasks(configs: Sequence[Config]) -> list[Config]:
    """Returns the configs with `task` (the env and its settings) and `method` (the rest) set."""
    task_of: dict[int, frozenset[tuple[str, str]]] = {}
    labels: dict[frozenset[tuple[str, str]], str] = {}
    for env, same_env in group_by(configs, lambda config: config.reference.env).items():
        redefined = _redefined_metrics(same_env)
        settings = {c.number: _task_settings(c.reference, redefined) for c in same_env}
        variants = [dict(sorted(values.items())) for values in settings.values()]
        keys = distinguishing(differing(variants), variants)
        for number, values in settings.items():
            suffix = as_label({key: values.get(key, "(unset)") for key in keys})
            task_of[number] = frozenset(values.items())
            labels.setdefault(task_of[number], " ".join(filter(None, [env, suffix])))
    tasks = group_by(configs, lambda config: task_of[config.number]).values()
    varied = {key for task in tasks for key in differing([config.settings for config in task])}
    named, numbers = [], dict[str, int]()
    for config in configs:
        task = task_of[config.number]
        kept = {k: v for k, v in config.settings.items() if k in varied or not _may_set_task(k, v)}
        is_unchanged = kept == config.settings or not task
        method = config.label if is_unchanged else as_label(kept) or "defaults"
        number = numbers.setdefault(method, len(numbers))
        named.append(replace(config, task=labels[task], method=method, method_number=number))
    return named


def known_names(
    configs: Sequence[Config], names: Mapping[str, str], metrics: Iterable[str]
) -> dict[str, str]:
    """Returns `--name OLD=NEW` as `{OLD: NEW}`. Raises a Fault if the report has no such OLD.

    Both sides may contain `=`, so OLD is the longest prefix that names something.
    """
    known = dict.fromkeys(metrics)
    for config in configs:
        known |= dict.fromkeys([config.task, config.method, *_words(config)])
    renames = {}
    for requested, new in names.items():
        old = requested
        while old not in known and "=" in old:
            old, _, start = old.rpartition("=")
            new = f"{start}={new}"
        if old not in known:
            message = f"no task, method or metric of this report is called `{requested}`"
            fix = suggest(requested, filter(None, known))
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(fix)))
        renames[old] = new
    return renames


def renamed(configs: Sequence[Config], names: Mapping[str, str]) -> list[Config]:
    """Renames tasks and methods. A key of `names` is a whole name or one `key=value` in it."""

    def task_of(config: Config) -> str:
        if config.task in names:
            return names[config.task]
        parts = (names[w] for w in _words(config) if w in names and w not in config.method.split())
        return " ".join(parts) or config.task

    def method_of(config: Config) -> str:
        parts = (names.get(word, word) for word in config.method.split(" "))
        return names.get(config.method) or " ".join(parts)

    result = [replace(config, task=task_of(config), method=method_of(config)) for config in configs]
    for field in ("task", "method"):
        if len({getattr(c, field) for c in result}) < len({getattr(c, field) for c in configs}):
            raise Fault(FOLDER_UNUSABLE(f"these names give two {field}s the same one"))
    return result


def tunings_of(configs: Sequence[Config]) -> Iterator[Tuning]:
    planned = [config for config in configs if config.reference.config]
    for task, members in group_by(planned, lambda config: config.task).items():
        resolved = [config.reference.config for config in members]
        named = {key for config in members for key in config.settings}
        if keys := [k for k in differing(resolved) if not (k in named or NO_EFFECT.fullmatch(k))]:
            yield Tuning(task, members, {key: [r.get(key) for r in resolved] for key in keys})


def _words(config: Config) -> list[str]:
    return [f"{key}={value}" for key, value in config.settings.items()]


def _task_settings(run: Run, redefined: Collection[str]) -> Settings:
    """Returns a run's non-default options that define its task, or whose key is in `redefined`."""
    return {
        key: value
        for key, value in run.config.items()
        if (_OF_TASK.fullmatch(key) or key in redefined)
        and value != run.common_defaults.get(key)
        and not NO_EFFECT.fullmatch(key)
        and (value not in ("null", "auto") or ".args." in key)
    }


def _redefined_metrics(configs: Sequence[Config]) -> set[str]:
    """Returns the `env.metrics` keys whose definition differs between the configs."""
    items = {item for config in configs for item in config.reference.config.items()}
    definitions = Counter(key for key, _ in items if key.startswith("env.metrics."))
    return {key for key, count in definitions.items() if count > 1}


def _may_set_task(key: str, value: str) -> bool:
    """Returns whether an override concerns the task (env, agents, opponents), not the method."""
    if key == "transforms":
        return set(re.findall(r"type\W+(\w+)", value)) == {"step_limit"}
    leaves = leaves_of(key, value) or [key]
    return bool(_MAY_SET_TASK.fullmatch(key)) or all(map(_OF_TASK.fullmatch, leaves))
