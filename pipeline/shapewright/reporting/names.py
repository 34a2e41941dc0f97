"""Gives tasks, methods and metrics the short names that figures and tables show."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.settings import plain

GROUP = "GROUP"
"""Stands for each group's name in a metric, as in `eval/GROUP/return`."""
_UNNAMED = ("defaults", "all runs", "the run")
_METRIC_TITLES = {f"{GROUP}/return": "training return"}
_STAGES = {"eval": "evaluation", "held_out": "held-out"}
_TARGET = re.compile(r"(?:target|learner)\W+(?:\w+\.)+(\w+)")
_WORD_BREAK = re.compile(r" (?=[\w./@]+=)")


def with_titles(configs: Sequence[Config]) -> list[Config]:
    """Titles tasks and methods by their presets, unless that would give two the same title."""
    algorithms = {c.reference.presets.get("algorithm") for c in configs if not c.reference.place}
    tasks = _titles(
        group_by((c for c in configs if not c.is_baseline), lambda c: c.task), _task_title
    )
    methods = _titles(
        group_by(configs, lambda c: c.method), lambda c: _method_title(c, len(algorithms) > 1)
    )
    return [replace(c, task_title=tasks[c.task], method_title=methods[c.method]) for c in configs]


def _titles(
    named: Mapping[str, Sequence[Config]], title_of: Callable[[Config], str]
) -> dict[str, str]:
    titles = {}
    for name, configs in named.items():
        candidates = {name if c.reference.place or c.is_baseline else title_of(c) for c in configs}
        titles[name] = candidates.pop() if len(candidates) == 1 else name
    shared = group_by(titles, titles.__getitem__)
    return {name: title if len(shared[title]) == 1 else name for name, title in titles.items()}


def _task_title(config: Config) -> str:
    run = config.reference
    preset = run.presets.get("env", "custom")
    if preset == "custom" or run.overrides.keys() & {"env.id", "env.target"}:
        preset = re.split("[:/]" if "env.id" in run.config else r"\.", run.env)[-1]
    words = _WORD_BREAK.split(config.task.removeprefix(run.env).strip())
    return " ".join([preset, *map(_short, words)]).strip()


def _method_title(config: Config, algorithms_differ: bool) -> str:
    run, words = config.reference, _WORD_BREAK.split(config.method)
    preset = run.presets.get("algorithm")
    if preset and config.method in _UNNAMED:
        return preset
    if preset and algorithms_differ and "algorithm" not in config.settings:
        # Experiment files have chosen the presets, and the name has the options that those set.
        given = [
            w
            for w in words
            if not w.startswith("algorithm.") or w.partition("=")[0] in run.overrides
        ]
        words = [preset, *given]
    return " ".join(map(_short, words))


def _short(word: str) -> str:
    """Shortens `algorithm=ippo` to `ippo`, `model.units=8` to `units=8`, and a target too."""
    key, _, value = word.partition("=")
    if targets := _TARGET.findall(word):
        return "+".join(targets)
    is_name = re.fullmatch(r"[^\W\d][\w/-]*", value) and value not in (
        "true",
        "false",
        "null",
        "auto",
    )
    if is_name and ("." not in key or key.endswith(".type")):
        return value
    return f"{key.rpartition('.')[2]}={value}" if value and not key[-1:].isdecimal() else word


def metric_title(pattern: str) -> str:
    """Returns a metric's name in words, such as `evaluation win rate` for `eval/GROUP/win_rate`."""
    if GROUP not in (parts := pattern.split("/")):
        return pattern
    words = [_STAGES.get(part) or part.replace("_", " ") for part in parts if part != GROUP]
    if parts[0] == "eval" and parts.index(GROUP) > 1:  # a task or a saved evaluation
        words = [*words[parts.index(GROUP) :], f"({'/'.join(parts[1 : parts.index(GROUP)])})"]
    return _METRIC_TITLES.get(pattern) or " ".join(words)


def known_names(
    configs: Sequence[Config], names: Mapping[str, str], metrics: Iterable[str]
) -> dict[str, str]:
    """Returns `--name OLD=NEW` as `{OLD: NEW}`. Raises a Fault if the report has no such OLD.

    Both sides may contain `=`, so OLD is the longest prefix that names something.
    """
    known = dict.fromkeys(metrics)
    for config in configs:
        known |= dict.fromkeys(
            [config.task, config.method, config.task_title, config.method_title, *_words(config)]
        )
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
    """Renames tasks and methods. A key of `names` is a name, a title, or one `key=value` of it."""

    def with_names(config: Config) -> Config:
        of_task = (
            names[w] for w in _words(config) if w in names and w not in config.method.split()
        )
        if task := names.get(config.task) or names.get(config.task_title) or " ".join(of_task):
            config = replace(config, task=task, task_title=task)
        words = config.method.split(" ")
        if method := names.get(config.method) or names.get(config.method_title):
            return replace(config, method=method, method_title=method)
        if names.keys() & words:
            title = " ".join(names.get(word) or _short(word) for word in words)
            return replace(
                config, method=" ".join(names.get(w, w) for w in words), method_title=title
            )
        return config

    result = list(map(with_names, configs))
    for field in ("task", "method", "task_title", "method_title"):
        if len({getattr(c, field) for c in result}) < len({getattr(c, field) for c in configs}):
            raise Fault(
                FOLDER_UNUSABLE(
                    f"these names give two {field.removesuffix('_title')}s the same one"
                )
            )
    return result


def _words(config: Config) -> list[str]:
    return [f"{key}={value}" for key, value in config.settings.items()]
