"""Adjusts runs' configs so that two runs are the same experiment only if their configs are equal.

Adds differences that a config hides, which are changed defaults and environment variables.
Replaces copies of the seed by a placeholder.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256

from shapewright.config.merging import MISSING, select, walk
from shapewright.config.migration import stored_defaults
from shapewright.reporting.files import StoredPlan
from shapewright.reporting.runs import Run
from shapewright.reporting.settings import NO_EFFECT, SEED, Settings, flat
from shapewright.shapes.keys import under

_SHOWN_DIGITS = 6


def comparable(runs: Sequence[Run]) -> list[Run]:
    return _with_variables(_with_changed_defaults(_with_copied_seeds(runs)))


def digest_labels(digests: Sequence[tuple[str, str] | None]) -> list[str] | None:
    """Returns a short label for each digest, or None if no two digests are known to differ.

    An item is `(key_id, digest)`, or None if unrecorded. Only digests of one key are comparable.
    """
    known = set(filter(None, digests))
    if len(known) == len({key_id for key_id, _ in known}):
        return None
    return [digest[1][:_SHOWN_DIGITS] if digest else "unknown" for digest in digests]


def _with_copied_seeds(runs: Sequence[Run]) -> list[Run]:
    """Writes `${seed}` for keys such as `env.args.seed` that equal the seed in every run."""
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
    """Writes each option whose default differs between the runs into every run's config."""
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
    """Yields `(option, config key, default)`, where an option is like `algorithm.ppo.lr`."""
    for section, options in stored_defaults(plan.defaults).items():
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
    """Appends a digest, as in `${oc.env:G}#1f3a9c`, where a variable differed between runs."""
    readers = defaultdict(list)
    for index, run in enumerate(runs):
        for key, text in run.config.items():
            if "oc.env" in text and not NO_EFFECT.fullmatch(key):
                readers[key, text].append(index)
    result = list(runs)
    for (key, text), indices in readers.items():
        digests = [_digest(runs[index], key) for index in indices]
        # The digest of `${oc.env:DATA}/${seed}` can be compared only within a seed.
        scopes = [runs[index].seed if SEED in text else "" for index in indices]
        scoped = [
            digest and (f"{digest[0]} {scope}", digest[1])
            for digest, scope in zip(digests, scopes, strict=True)
        ]
        key_ids = {digest[0] for digest in scoped if digest}
        is_unverified = len(indices) > 1 and (None in scoped or len(key_ids) > 1)
        labels = digest_labels(scoped)
        for position, index in enumerate(indices):
            run = result[index]
            marked: Settings = {key: f"{text}#{labels[position]}"} if labels else {}
            unverified = (*run.unverified, key) if is_unverified else run.unverified
            result[index] = replace(run, config=run.config | marked, unverified=unverified)
    return result


def _digest(run: Run, key: str) -> tuple[str, str] | None:
    """Returns `(key_id, digest)` of the environment variables that a config value reads."""
    if run.provenance is None:
        return None
    if key == "dataset.path":  # compare the data, wherever it is stored
        return ("", digest) if (digest := run.provenance.dataset_digest) else None
    variables = run.provenance.variables
    # A flat config holds a list as one value, and several of its items may read variables.
    digests = [variables[name] for name in sorted(variables) if under(name, key)]
    if not digests:  # the key has no effect on results
        return "", ""
    return run.provenance.key_id or "", sha256(" ".join(digests).encode()).hexdigest()
