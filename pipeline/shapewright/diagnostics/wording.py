"""Phrases that many messages share."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[object], joiner: str = "and") -> str:
    """Joins names in backticks, as in "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) < 2:
        return quoted[0] if quoted else "none"
    return f"{', '.join(quoted[:-1])} {joiner} {quoted[-1]}"


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known name that `word` most likely misspells or abbreviates, or None."""
    names = {name.lower(): name for name in sorted(known)}
    lower = word.lower()
    close = get_close_matches(lower, names, n=1, cutoff=0.66)
    containing = [name for name in names if len(lower) > 2 and (lower in name or name in lower)]
    matches = close or get_close_matches(lower, containing, n=1, cutoff=0)
    return names[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns help for an unknown name: the closest known name, or else a list of all of them."""
    names = list(known)
    if match := nearest(word, names):
        return f"did you mean `{match}`?"
    return f"use {listing(names, 'or')}" if names else "there is none to choose from"


def changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """Returns a line for each key whose value differs, as in `gamma: 0.99 -> 0.5`."""
    pairs = {key: (old.get(key, "not set"), new.get(key, "not set")) for key in {**old, **new}}
    # Comparing both values and texts treats 1 and 1.0 as equal, and also NaN and NaN.
    return [f"{key}: {a} -> {b}" for key, (a, b) in pairs.items() if a != b and str(a) != str(b)]


def abridged(lines: Sequence[str], most: int = 12) -> list[str]:
    """Returns the first `most` lines, followed by a count of any that were left out."""
    return [*lines[:most], f"and {len(lines) - most} more"] if len(lines) > most else list(lines)


def in_bytes(count: float) -> str:
    """Formats a number of bytes, as in `1.5 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"
