"""Sorts runs into configs: those that differ in nothing but their seed."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import TypeVar

from shapewright.reporting.comparable import comparable, marks
from shapewright.reporting.runs import Run, natural
from shapewright.reporting.settings import SEED, Settings
from shapewright.reporting.text import plain

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
_Named = tuple[Settings, list[Run]]

_INCIDENTAL = re.compile(r"seed|logger([./@].*)?|hydra.*|code|free_variables")
_TELLING = ("env.id", "env.target", "algorithm.type", "model.type", "eval.sample")
"""The keys to name a config by, where too many differ to show them all."""
_MOST_KEYS = 3
_CODE = "code_digest"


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
    runs = comparable(runs)
    varied = differing([_overrides(run) for run in runs])
    found: list[_Named] = []
    for alike in grouped(runs, lambda run: frozenset(_overrides(run).items())).values():
        given = _overrides(alike[0])
        found.append(({key: given[key] for key in varied if key in given}, alike))
    # An override can give the name that a resolved value has given to other runs. Those runs are
    # one config unless something else differs, which the second pass finds.
    for split in (_by_resolved_config, _by_resolved_config, _by_code):
        namesakes = grouped(found, lambda named: frozenset(named[0].items())).values()
        found = [
            (alike[0][0] | more, same)
            for alike in namesakes
            for more, same in split([run for _, members in alike for run in members])
        ]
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
    return {
        key: SEED if run.config.get(key) == SEED else value
        for key, value in run.overrides.items()
        if not _INCIDENTAL.fullmatch(key)
    }


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({each.get(key) for each in settings}) > 1]


def _by_resolved_config(runs: Sequence[Run]) -> Iterator[_Named]:
    """Equal overrides may lie over different experiment files, or over a preset since edited."""
    known = [(run, run.config) for run in runs if run.plan]
    keys = [k for k in differing([values for _, values in known]) if not _INCIDENTAL.fullmatch(k)]
    if not keys:
        yield {}, list(runs)
        return
    if len(keys) > _MOST_KEYS:
        keys = enough(keys, [values for _, values in known])
    for same in grouped(known, lambda each: tuple(map(each[1].get, keys))).values():
        yield {key: same[0][1].get(key, "(unset)") for key in keys}, [run for run, _ in same]
    if unknown := [run for run in runs if not run.plan]:
        yield {}, unknown


def _by_code(runs: Sequence[Run]) -> Iterator[_Named]:
    """Splits the runs of one config if the user's modules were edited between them."""
    digests = [
        ("", run.provenance.code_digest or "none") if run.provenance else None for run in runs
    ]
    if found := marks(digests):
        for mark, same in grouped(zip(found, runs, strict=True), lambda pair: pair[0]).items():
            yield {_CODE: plain(mark)}, [run for _, run in same]
    elif any(run.provenance and run.provenance.code_digest for run in runs):
        yield (
            {},
            [
                replace(run, unverified=(*run.unverified, _CODE))
                if run.plan and not run.provenance
                else run
                for run in runs
            ],
        )
    else:
        yield {}, list(runs)


def unverified(configs: Sequence[Config]) -> list[str]:
    """Returns a sentence for each setting in which finished runs may differ unnoticed."""
    names = dict.fromkeys(name for c in configs for run in c.finished for name in run.unverified)
    return [
        "Some runs have no record of their code, so an edit between runs may have gone unnoticed"
        if name == _CODE
        else f"{name} reads an environment variable, which cannot be compared between all runs"
        for name in names
    ]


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
