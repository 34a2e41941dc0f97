"""Splits a config's name into its task (the problem) and its method (the solution)."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright.reporting.grouping import Config, as_label, differing, distinguishing, group_by
from shapewright.reporting.runs import Run
from shapewright.reporting.settings import NO_EFFECT, Settings, leaves_of, plain

_OF_TASK = re.compile(
    r"(agents|policies|eval\.(policies|max_steps)|self_play\.groups"
    r"|dataset\.(path|policies|held_out)"
    r"|env\.(?!(compiled|shape_free_args|ignore|observe_waiting|action_bounds"
    r"|metrics|metric_defaults|agent_returns|curriculum|shaping)\b)\w+)(\..*)?"
    r"|self_play|step_limit"
)
"""Matches the config keys that define the task, such as the env's arguments and the opponents."""
_NO_EFFECT_ON_RETURNS = re.compile(r"env\.(requires|time_limit|outcome)(\..*)?")
_MAY_SET_TASK = re.compile(
    r"(env(?!\.(curriculum|shaping))|dims|specs|experiment)([./@].*)?|transforms\.\d+\.steps"
)
"""Matches overrides' keys that may indirectly change the problem to solve, like `env`, `dims.n`."""


class Tuning(NamedTuple):
    """The hyperparameters that differ between one task's configs without showing in their names."""

    task: str
    configs: list[Config]
    values: dict[str, list[str | None]]
    """For each differing hyperparameter, its value in each compared config (None if default)."""


def with_tasks(configs: Sequence[Config]) -> list[Config]:
    """Returns the configs with `task` (the env and its settings) and `method` (the rest) set.

    A study's configs have the names that it gives them.
    """
    others = {
        config.number: config for config in _split([c for c in configs if not c.reference.place])
    }
    named, numbers = [], dict[str, int]()
    for config in configs:
        config = others.get(config.number) or _named_by_study(config, configs)
        named.append(replace(config, method_number=numbers.setdefault(config.method, len(numbers))))
    return named


def _named_by_study(config: Config, configs: Sequence[Config]) -> Config:
    """Names a config's task and method, with whatever tells it from namesakes in the report."""
    place = config.reference.place
    assert place is not None
    task, method = plain(place.pair.task), plain(place.pair.method)
    places = [
        (c, p) for c in configs if (p := c.reference.place) and p.pair.task == place.pair.task
    ]
    if any(other.study != place.study for _, other in places):
        root = os.path.commonpath([other.study.parent for _, other in places])
        task += plain(f" ({place.study.relative_to(root)})")
    namesakes = [c.settings for c, other in places if other[:2] == place[:2]]
    extra = as_label({key: config.settings.get(key, "(unset)") for key in differing(namesakes)})
    return replace(config, task=task, method=f"{method} {extra}".strip())


def _split(configs: Sequence[Config]) -> list[Config]:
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
    named = []
    for config in configs:
        task = task_of[config.number]
        kept = {k: v for k, v in config.settings.items() if k in varied or not _may_set_task(k, v)}
        is_unchanged = kept == config.settings or not task
        method = config.label if is_unchanged else as_label(kept) or "defaults"
        named.append(replace(config, task=labels[task], method=method))
    return named


def tunings_of(configs: Sequence[Config]) -> Iterator[Tuning]:
    planned = [config for config in configs if config.reference.config]
    for task, members in group_by(planned, lambda config: config.task).items():
        resolved = [config.reference.config for config in members]
        named = {key for config in members for key in config.settings}
        if keys := [k for k in differing(resolved) if not (k in named or NO_EFFECT.fullmatch(k))]:
            yield Tuning(task, members, {key: [r.get(key) for r in resolved] for key in keys})


def return_settings(run: Run) -> Settings:
    """Returns the settings that two runs must share for their returns to be comparable."""
    settings = _task_settings(run, ())
    return {
        key: value for key, value in settings.items() if not _NO_EFFECT_ON_RETURNS.fullmatch(key)
    }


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
