"""Searches one pair's settings with Optuna.

The search stores nothing. Its samplers are seeded and its rounds have fixed sizes, so asking again
gives the same trials, whose scores are then read from their runs.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.trial import TrialState

from shapewright.checker.study import Tuning
from shapewright.config import Loader
from shapewright.config.overrides import parse
from shapewright.config.sweeps import listed_values

Settings = tuple[str, ...]
"""The overrides of one trial, such as `algorithm.lr=0.00123`."""
_FIRST_ROUND = 6
"""The number of trials that are sampled at random, before any score is known."""
_GUIDED_ATTEMPTS, _ATTEMPTS = 10, 200


class Search:
    """Proposes trials in rounds. `is_valid` says whether the checker accepts some settings."""

    def __init__(
        self, loader: Loader, tuning: Tuning, direction: str, is_valid: Callable[[Settings], bool]
    ) -> None:
        optuna.logging.set_verbosity(logging.ERROR)
        self._loader, self._tuning, self._is_valid = loader, tuning, is_valid
        self._guided = optuna.samplers.TPESampler(seed=0, n_startup_trials=_FIRST_ROUND // 2)
        self._random = optuna.samplers.RandomSampler(seed=1)
        self._study = optuna.create_study(direction=direction, sampler=self._guided)
        self._better = max if direction == "maximize" else min
        self._tried: set[Settings] = set()
        self._round: dict[Settings, optuna.Trial] = {}
        self.scores: dict[Settings, float | None] = {}
        """The score of each trial that has ended, or None if it failed."""
        self._begin_round()

    @property
    def open_trials(self) -> list[Settings]:
        """The trials of the current round. Empty once the search has ended."""
        return list(self._round)

    @property
    def best(self) -> Settings | None:
        """The best trial so far, the earliest in a tie. None if all have failed."""
        scored = {settings: score for settings, score in self.scores.items() if score is not None}
        return self._better(scored, key=scored.__getitem__, default=None)

    def end_round(self, scores: Sequence[float | None]) -> None:
        """Takes the scores of `open_trials`, and proposes the next round's."""
        for (settings, trial), score in zip(self._round.items(), scores, strict=True):
            self.scores[settings] = score
            self._study.tell(
                trial, score, TrialState.FAIL if score is None else TrialState.COMPLETE
            )
        self._begin_round()

    def _begin_round(self) -> None:
        done, self._round = len(self.scores), {}
        size = max(2, done // 2) if done else _FIRST_ROUND
        for _ in range(min(size, self._tuning.trials - done)):
            if not self._add_new_trial():
                break  # a small grid has been tried in full

    def _add_new_trial(self) -> bool:
        """Adds settings that are valid and untried, so that no trial of the budget is wasted."""
        for attempt in range(_ATTEMPTS):
            self._study.sampler = self._guided if attempt < _GUIDED_ATTEMPTS else self._random
            trial = self._study.ask()
            settings = tuple(self._suggest(trial, sweep) for sweep in self._tuning.space.values())
            is_new = settings not in self._tried
            self._tried.add(settings)
            if is_new and self._is_valid(settings):
                self._round[settings] = trial
                return True
            self._study.tell(trial, state=TrialState.FAIL)
        return False

    def _suggest(self, trial: optuna.Trial, sweep: str) -> str:
        override = parse(sweep)
        key = override.get_key_element()
        if override.is_interval_sweep():
            span: Any = override._value
            if isinstance(span.start, int):
                return (
                    f"{key}={trial.suggest_int(key, span.start, span.end, log='log' in span.tags)}"
                )
            value = trial.suggest_float(key, span.start, span.end, log="log" in span.tags)
            return f"{key}={_rounded(value, span.start, span.end)}"
        values = listed_values(self._loader, sweep)
        if override.is_range_sweep():
            return values[trial.suggest_int(key, 0, len(values) - 1)]
        return str(trial.suggest_categorical(key, values))


def _rounded(value: float, low: float, high: float) -> float:
    """Rounds to three digits, or to more if that leaves the interval under a hundred values."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    return next(x for x in candidates if low <= x <= high and abs(x - value) <= (high - low) / 200)
