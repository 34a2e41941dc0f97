"""Groups runs that differ only in their seed. Each such group is a `Config` of the report.

A default or an environment variable that differed between runs also separates them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from string import ascii_uppercase
from typing import TypeVar

from shapewright.config.merging import MISSING, select, walk
from shapewright.config.migration import stored_defaults
from shapewright.reporting.files import StoredPlan
from shapewright.reporting.runs import Run, natural
from shapewright.reporting.settings import NO_EFFECT, SEED, Settings, flat, plain
from shapewright.shapes.keys import under

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
_Named = tuple[Settings, list[Run]]

_INCIDENTAL = re.compile(
    r"seed|logger([./@].*)?|hydra.*|code|free_variables|ignore_warnings|eval\.video|study\.digest"
)
_PREFERRED_KEYS = ("env.id", "env.target", "algorithm.type", "model.type", "eval.sample")
"""The first keys to name a config by, if too many keys differ to show them all."""
_MOST_KEYS = 3
_CODE = "code_digest"
_SHOWN_DIGITS = 6


@dataclass(frozen=True)
class Config:
    """The runs that differ in nothing but their seed."""

    number: int
    settings: Settings
    """The settings that distinguish this config from the others."""
    label: str
    runs: tuple[Run, ...]
    task: str = ""
    method: str = ""
    """The legend's name for the algorithm: its distinguishing settings, apart from the task's."""
    method_number: int = 0
    task_title: str = ""
    """The task's name in figures and in the LaTeX table."""
    method_title: str = ""
    is_baseline: bool = False
    """Whether `--baseline` added the config. It decides neither a task's name nor its score."""

    @property
    def letter(self) -> str:
        """The config's short name in the report: A to Z, then A2 to Z2, and so on."""
        lap, place = divmod(self.number, len(ascii_uppercase))
        return ascii_uppercase[place] + (str(lap + 1) if lap else "")

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.is_finished]

    @property
    def left_out(self) -> int:
        return len(self.runs) - len(self.finished)

    @property
    def why_unscored(self) -> str:
        return "no metric was logged" if self.finished else "no run finished"

    @property
    def reference(self) -> Run:
        """The run that represents the config: the first with a readable Plan, if any."""
        return next((run for run in self.runs if run.plan), self.runs[0])


def configs_of(runs: Sequence[Run]) -> list[Config]:
    runs = _with_variables(_with_changed_defaults(_with_copied_seeds(runs)))
    varied = differing([_overrides(run) for run in runs])
    groups: list[_Named] = []
    for group in group_by(runs, lambda run: frozenset(_overrides(run).items())).values():
        overrides = _overrides(group[0])
        groups.append(({key: overrides[key] for key in varied if key in overrides}, group))
    # A split by resolved values can give runs the name that other runs have from an override.
    # The second pass merges such groups, and splits them again only if something else differs.
    for split in (_by_resolved_config, _by_resolved_config, _by_code):
        same_name = group_by(groups, lambda group: frozenset(group[0].items())).values()
        groups = [
            (parts[0][0] | extra, subset)
            for parts in same_name
            for extra, subset in split([run for _, members in parts for run in members])
        ]
    groups.sort(key=lambda group: (_study_order(group[1][0]), natural(as_label(group[0]))))
    configs = []
    for number, (settings, members) in enumerate(groups):
        unnamed = "defaults" if any(run.plan for run in members) else "unknown config"
        if len(groups) == 1:
            unnamed = "all runs" if len(members) > 1 else "the run"
        label = as_label(settings) or unnamed
        configs.append(Config(number, settings, label, _deduplicated(members)))
    return configs


def _study_order(run: Run) -> tuple[str, int]:
    return (str(run.place.study), run.place.position) if run.place else ("", 0)


def shared_overrides(runs: Sequence[Run]) -> Settings:
    overrides = [_overrides(run) for run in runs]
    varied = differing(overrides)
    return {key: value for key, value in overrides[0].items() if key not in varied}


def as_label(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _overrides(run: Run) -> Settings:
    return {
        key: SEED if run.config.get(key) == SEED else value
        for key, value in run.overrides.items()
        if not _INCIDENTAL.fullmatch(key)
    }


def differing(settings: Sequence[Settings]) -> list[str]:
    """Returns the keys whose value is not the same in all of `settings`."""
    keys = dict.fromkeys(key for values in settings for key in values)
    return [key for key in keys if len({values.get(key) for values in settings}) > 1]


def _by_resolved_config(runs: Sequence[Run]) -> Iterator[_Named]:
    """Splits runs by their resolved configs. Yields `(distinguishing settings, runs)` per part."""
    planned = [run for run in runs if run.plan]
    configs = [run.config for run in planned]
    keys = [key for key in differing(configs) if not _INCIDENTAL.fullmatch(key)]
    if not keys:
        yield {}, list(runs)
        return
    if len(keys) > _MOST_KEYS:
        keys = distinguishing(keys, configs)
    for group in group_by(planned, lambda run: tuple(map(run.config.get, keys))).values():
        yield {key: group[0].config.get(key, "(unset)") for key in keys}, group
    if unplanned := [run for run in runs if not run.plan]:
        yield {}, unplanned


def _by_code(runs: Sequence[Run]) -> Iterator[_Named]:
    """Splits runs by the version of the user's code. Yields `(its hash, if needed, runs)` parts."""
    records = [run.provenance for run in runs]
    digests = [("", record.code_digest or "none") if record else None for record in records]
    if labels := digest_labels(digests):
        for label, pairs in group_by(zip(labels, runs, strict=True), lambda pair: pair[0]).items():
            yield {_CODE: plain(label)}, [run for _, run in pairs]
        return
    runs = list(runs)
    if any(record and record.code_digest for record in records):
        for index, run in enumerate(runs):
            if run.plan and not run.provenance:
                runs[index] = replace(run, unverified=(*run.unverified, _CODE))
    yield {}, runs


def unverified(configs: Sequence[Config]) -> list[str]:
    """Returns warnings that runs may differ, unnoticed, in code or in an environment variable."""
    names = dict.fromkeys(name for c in configs for run in c.finished for name in run.unverified)
    return [
        "Some runs have no record of their code, so an edit between runs may have gone unnoticed"
        if name == _CODE
        else f"{name} reads an environment variable, which cannot be compared between all runs"
        for name in names
    ]


def distinguishing(keys: Sequence[str], configs: Sequence[Settings]) -> list[str]:
    """Returns a small subset of `keys` that tells the configs apart as well as all keys do."""
    subset, distinct = list[str](), 1
    for key in sorted(keys, key=lambda key: key not in _PREFERRED_KEYS):
        count = len({tuple(map(config.get, [*subset, key])) for config in configs})
        if count > distinct:
            subset, distinct = [*subset, key], count
    return subset


def _deduplicated(runs: Sequence[Run]) -> tuple[Run, ...]:
    """Marks finished runs as `repeated` if a later finished run in `runs` has the same seed."""
    last = {run.seed: run for run in runs if run.is_finished}
    return tuple(
        replace(run, status="repeated", reason=f"the same config and seed as {last[run.seed].name}")
        if run.is_finished and last[run.seed] is not run
        else run
        for run in runs
    )


def digest_labels(digests: Sequence[tuple[str, str] | None]) -> list[str] | None:
    """Returns a short label for each run's hash, or None if no two hashes are known to differ.

    An item is `(scope, hash)`, or None if unrecorded. Hashes are comparable only within a scope.
    """
    known = set(filter(None, digests))
    if len(known) == len({key_id for key_id, _ in known}):
        return None
    return [digest[1][:_SHOWN_DIGITS] if digest else "unknown" for digest in digests]


def _with_copied_seeds(runs: Sequence[Run]) -> list[Run]:
    """Replaces config values that just copy each run's seed by `${seed}`, so the runs can group."""
    pairs = defaultdict(set)
    for run in runs:
        for key, value in run.config.items():
            if "seed" in key.rpartition(".")[2]:
                pairs[key].add((run.seed, value))
    copies = {key for key in pairs if len(pairs[key]) > 1}
    copies = {key for key in copies if all(value in (seed, SEED) for seed, value in pairs[key])}
    placeholders = [dict.fromkeys(copies.intersection(run.config), SEED) for run in runs]
    return [replace(r, config=r.config | p) for r, p in zip(runs, placeholders, strict=True)]


def _with_changed_defaults(runs: Sequence[Run]) -> list[Run]:
    """Returns the runs, with each default that differs between them made explicit in `config`."""
    applied = [list(_defaults(run.plan)) if run.plan else [] for run in runs]
    values = defaultdict(set)
    for defaults in applied:
        for option, key, value in defaults:
            if not NO_EFFECT.fullmatch(key):
                values[option].add(value)
    completed = []
    for run, defaults in zip(runs, applied, strict=True):
        changed = {key: value for option, key, value in defaults if len(values[option]) > 1}
        common = {key: value for _, key, value in defaults if key not in changed}
        written = run.plan.config if run.plan else {}
        unset = {key: value for key, value in changed.items() if select(written, key) is MISSING}
        completed.append(replace(run, config=run.config | unset, common_defaults=common))
    return completed


def _defaults(plan: StoredPlan) -> Iterator[tuple[str, str, str]]:
    """Yields each default of a run as `("algorithm.ppo.lr", config key, default value as text)`."""
    for section, options in stored_defaults(plan.defaults, plan.config).items():
        place, _, component = section.partition(".")
        places = [place] if place else []
        if component:
            places = [
                key
                for key, value in walk(plan.config, "")
                if place in key.split(".")[:2]  # `policies` are also under `eval`
                and isinstance(value, dict)
                and value.get("type") == component
            ]
        for name, value in flat(options):
            for key in places:
                yield f"{section}.{name}", f"{key}.{name}", value


def _with_variables(runs: Sequence[Run]) -> list[Run]:
    """Appends a hash to config values whose environment variable differed between the runs."""
    readers = defaultdict(list)
    for index, run in enumerate(runs):
        for key, text in run.config.items():
            if "oc.env" in text and not NO_EFFECT.fullmatch(key):
                readers[key, text].append(index)
    result = list(runs)
    for (key, text), indices in readers.items():
        digests = [_digest(runs[index], key) for index in indices]
        key_ids = {digest[0] for digest in digests if digest}
        is_unverified = len(indices) > 1 and (None in digests or len(key_ids) > 1)
        labels = digest_labels(digests)
        for position, index in enumerate(indices):
            run = result[index]
            marked: Settings = {key: f"{text}#{labels[position]}"} if labels else {}
            unverified = (*run.unverified, key) if is_unverified else run.unverified
            result[index] = replace(run, config=run.config | marked, unverified=unverified)
    return result


def _digest(run: Run, key: str) -> tuple[str, str] | None:
    """Returns a hash of the environment variables that config `key` reads, or None if unrecorded.

    The result is `(scope, hash)`. Two hashes are comparable only if their scopes are equal.
    """
    if run.provenance is None:
        return None
    # The digest of `${oc.env:DATA}/${seed}` can be compared only within a seed.
    scope = f" {run.seed}" if SEED in run.config[key] else ""
    if key == "dataset.path":  # compare the data, wherever it is stored
        return (scope, digest) if (digest := run.provenance.dataset_digest) else None
    variables = run.provenance.variables
    # A flat config holds a list as one value, and several of its items may read variables.
    digests = [variables[name] for name in sorted(variables) if under(name, key)]
    if not digests:  # the key has no effect on results
        return scope, ""
    return (run.provenance.key_id or "") + scope, sha256(" ".join(digests).encode()).hexdigest()
