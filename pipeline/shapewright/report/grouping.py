"""Sorts runs into configs: those that differ in nothing but their seed."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import TypeVar

from shapewright.report.runs import Run, natural
from shapewright.report.settings import Settings

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_INCIDENTAL = re.compile(r"seed|logger([./@].*)?|hydra.*")
_TELLING = ("env.id", "env.target", "algorithm.type", "model.type")
"""The keys to name a config by, where too many differ to show them all."""
_MOST_KEYS = 3


@dataclass(frozen=True)
class Config:
    """The runs that differ in nothing but their seed."""

    number: int
    settings: Settings
    """What sets it apart from the others."""
    label: str
    runs: tuple[Run, ...]
    task: str = ""
    method: str = ""
    """Its label, less what only says which task it is."""
    method_number: int = 0

    @property
    def letter(self) -> str:
        """A to Z, then A2 to Z2, and so on."""
        lap, place = divmod(self.number, len(ascii_uppercase))
        return ascii_uppercase[place] + (str(lap + 1) if lap else "")

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.counts]


def configs_of(runs: Sequence[Run]) -> list[Config]:
    varied = differing([_overrides(run) for run in runs])
    found: list[tuple[Settings, list[Run]]] = []
    for alike in grouped(runs, lambda run: frozenset(_overrides(run).items())).values():
        named = {key: alike[0].overrides[key] for key in varied if key in alike[0].overrides}
        found += [(named | more, same) for more, same in _by_resolved_config(alike)]
    found.sort(key=lambda each: natural(spelt(each[0])))
    return [
        Config(number, settings, spelt(settings) or _unnamed(same, len(found)), _once_each(same))
        for number, (settings, same) in enumerate(found)
    ]


def shared_overrides(runs: Sequence[Run]) -> Settings:
    overrides = [_overrides(run) for run in runs]
    varied = differing(overrides)
    return {key: value for key, value in overrides[0].items() if key not in varied}


def spelt(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _unnamed(runs: Sequence[Run], configs: int) -> str:
    if configs == 1:
        return "all runs" if len(runs) > 1 else "the run"
    return "defaults" if any(run.plan for run in runs) else "unknown config"


def _overrides(run: Run) -> Settings:
    return {key: value for key, value in run.overrides.items() if not _INCIDENTAL.fullmatch(key)}


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({each.get(key) for each in settings}) > 1]


def _by_resolved_config(runs: Sequence[Run]) -> Iterator[tuple[Settings, list[Run]]]:
    """Equal overrides may lie over different experiment files, or over a preset since edited."""
    known = [(run, run.config) for run in runs if run.plan]
    keys = [
        key
        for key in differing([values for _, values in known])
        # A value such as `${seed}` is the seed by another name.
        if not _INCIDENTAL.fullmatch(key) and any(each.get(key) != run.seed for run, each in known)
    ]
    if not keys:
        yield {}, list(runs)
        return
    if len(keys) > _MOST_KEYS:
        keys = enough(keys, [values for _, values in known])
    for same in grouped(known, lambda each: tuple(map(each[1].get, keys))).values():
        yield {key: same[0][1].get(key, "(unset)") for key in keys}, [run for run, _ in same]
    if unknown := [run for run in runs if not run.plan]:
        yield {}, unknown


def enough(keys: Sequence[str], configs: Sequence[Settings]) -> list[str]:
    """A few of the keys, which tell the configs apart as well as all of them do."""

    def kinds(some: Sequence[str]) -> int:
        return len({tuple(map(config.get, some)) for config in configs})

    chosen: list[str] = []
    for key in sorted(keys, key=lambda key: key not in _TELLING):
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen


def _once_each(runs: Sequence[Run]) -> tuple[Run, ...]:
    """A seed that ran twice is no second sample, and would narrow the interval for nothing."""
    last = {run.seed: run for run in runs if run.counts}
    return tuple(
        replace(run, status="repeated", reason=f"the same config and seed as {last[run.seed].name}")
        if run.counts and last[run.seed] is not run
        else run
        for run in runs
    )
