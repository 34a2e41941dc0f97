"""Tells a config's task, which is the problem that it solves, from its method, which is how."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright.diagnostics import Fault, offer
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.reporting.grouping import Config, differing, enough, grouped, spelt
from shapewright.reporting.settings import NO_EFFECT, Settings, leaves_of
from shapewright.reporting.text import plain

_OF_TASK = re.compile(
    r"(agents|policies|eval\.(policies|max_steps)|self_play\.groups"
    r"|dataset\.(path|policies|held_out)"
    r"|env\.(?!(compiled|shape_free_args|ignore|observe_waiting|action_bounds"
    r"|metrics|metric_defaults|agent_returns)\b)\w+)(\..*)?"
    r"|self_play|step_limit"
)
"""The resolved keys that change what a score measures. Scores of two tasks cannot be compared."""
_MAY_SET_TASK = re.compile(r"(env|dims|specs|experiment)([./@].*)?|transforms\.\d+\.steps")
"""Overrides that may reach the task through a preset or a reference."""


class Tuning(NamedTuple):
    """The settings in which a task's configs differ, though no override of theirs says so."""

    task: str
    configs: list[Config]
    values: dict[str, list[str | None]]
    """By key, one for each config. None stands for the default."""


def with_tasks(configs: Sequence[Config]) -> list[Config]:
    """Names each config's task and method. One method has one number in all tasks."""
    task_of: dict[int, frozenset[tuple[str, str]]] = {}
    for same_env in grouped(configs, _env).values():
        contested = _contested_metrics(same_env)
        task_of |= {c.number: frozenset(_task(c, contested).items()) for c in same_env}
    tasks = grouped(configs, lambda config: task_of[config.number])
    labels = {}
    for env, alike in grouped(tasks, lambda task: _env(tasks[task][0])).items():
        own = [dict(sorted(task)) for task in alike]
        keys = enough(differing(own), own)
        for task, values in zip(alike, own, strict=True):
            apart = spelt({key: values.get(key, "(unset)") for key in keys})
            labels[task] = " ".join(filter(None, [env, apart]))
    within = {key for own in tasks.values() for key in differing([each.settings for each in own])}
    named, numbers = [], dict[str, int]()
    for config in configs:
        task = task_of[config.number]
        how = {k: v for k, v in config.settings.items() if k in within or not _may_set_task(k, v)}
        is_whole = how == config.settings or not task
        method = config.label if is_whole else spelt(how) or "defaults"
        number = numbers.setdefault(method, len(numbers))
        named.append(replace(config, task=labels[task], method=method, method_number=number))
    return named


def known_names(
    configs: Sequence[Config], names: Mapping[str, str], metrics: Iterable[str]
) -> dict[str, str]:
    """Returns the user's names by what they rename, or raises a Fault for one that names nothing.

    Both sides of `OLD=NEW` may hold a `=`, so the old name is the longest start that is known.
    """
    known = dict.fromkeys(metrics)
    for config in configs:
        known |= dict.fromkeys([config.task, config.method, *_words(config)])
    found = {}
    for given, new in names.items():
        old = given
        while old not in known and "=" in old:
            old, _, start = old.rpartition("=")
            new = f"{start}={new}"
        if old not in known:
            message = f"no task, method or metric of this report is called `{given}`"
            fix = offer(given, filter(None, known))
            raise Fault(FOLDER_UNUSABLE(plain(message), help=plain(fix)))
        found[old] = new
    return found


def renamed(configs: Sequence[Config], names: Mapping[str, str]) -> list[Config]:
    """Gives tasks and methods the user's names.

    A name may stand for a whole method or for one `key=value` of it, and `env=NAME` for a task.
    """

    def task_of(config: Config) -> str:
        if config.task in names:
            return names[config.task]
        given = (names[w] for w in _words(config) if w in names and w not in config.method.split())
        return " ".join(given) or config.task

    def method_of(config: Config) -> str:
        return names.get(config.method) or " ".join(
            names.get(w, w) for w in config.method.split(" ")
        )

    result = [replace(each, task=task_of(each), method=method_of(each)) for each in configs]
    for what in ("task", "method"):
        if len({getattr(c, what) for c in result}) < len({getattr(c, what) for c in configs}):
            raise Fault(FOLDER_UNUSABLE(f"these names give two {what}s the same one"))
    return result


def tunings_of(configs: Sequence[Config]) -> list[Tuning]:
    found = []
    for task, alike in grouped(
        (each for each in configs if _first(each)), lambda c: c.task
    ).items():
        resolved = [_first(config) for config in alike]
        given = {key for config in alike for key in config.settings}
        values = {
            key: [each.get(key) for each in resolved]
            for key in differing(resolved)
            if key not in given and not NO_EFFECT.fullmatch(key)
        }
        found += [Tuning(task, alike, values)] if values else []
    return found


def _words(config: Config) -> list[str]:
    return [f"{key}={value}" for key, value in config.settings.items()]


def _first(config: Config) -> Settings:
    return next((run.config for run in config.runs if run.plan), {})


def _env(config: Config) -> str:
    return next((run.env for run in config.runs if run.plan), "")


def _task(config: Config, contested: Collection[str]) -> Settings:
    """A key that is set to its default, to null or to `auto` makes no other task."""
    run = next((run for run in config.runs if run.plan), config.runs[0])
    return {
        key: value
        for key, value in run.config.items()
        if (_OF_TASK.fullmatch(key) or key in contested)
        and value != run.common_defaults.get(key)
        and not NO_EFFECT.fullmatch(key)
        and (value not in ("null", "auto") or ".args." in key)
    }


def _contested_metrics(configs: Sequence[Config]) -> set[str]:
    """Logging one more metric makes no other task, but reducing the same one differently does."""
    definitions = {
        (key, value)
        for config in configs
        for key, value in _first(config).items()
        if key.startswith("env.metrics.")
    }
    return {key for key, count in Counter(key for key, _ in definitions).items() if count > 1}


def _may_set_task(key: str, value: str) -> bool:
    """Whether an override may only choose the task, and so is left out of a method's name."""
    if key == "transforms":
        return set(re.findall(r"type\W+(\w+)", value)) == {"step_limit"}
    leaves = leaves_of(key, value) or [key]
    return bool(_MAY_SET_TASK.fullmatch(key)) or all(map(_OF_TASK.fullmatch, leaves))
