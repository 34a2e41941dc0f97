"""What a study's `study.json` records, for the report and for the user."""

from typing import Literal

from shapewright.component.frozen import Frozen


class Trial(Frozen):
    """The settings that one trial tried, and its mean score. That is None if a run failed."""

    settings: tuple[str, ...]
    score: float | None
    digest: str
    """The `study.digest` in the config of the trial's runs."""


class PairRecord(Frozen):
    """One task and one method, and how they were tuned."""

    task: str
    method: str
    folder: str
    """The folder of the pair's final runs, relative to the study's."""
    tuning_seeds: tuple[int, ...] = ()
    trials: tuple[Trial, ...] = ()
    chosen: Trial | None = None
    """The best trial, once tuning has ended."""


class StudyRecord(Frozen):
    """A study as it was last launched. Its pairs are in the order of its file."""

    format_version: Literal[1] = 1
    file: str
    seeds: tuple[int, ...]
    ranges: dict[str, tuple[float, float]]
    """The scores that count as 0 and as 1, for each task that states them."""
    pairs: tuple[PairRecord, ...]
