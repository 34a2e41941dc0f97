"""Follows one task and one method from tuning to the final runs."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from shapewright.diagnostics.record import has_errors
from shapewright.preflight.checking import compose_and_check
from shapewright.preflight.study_files import Pair, StudyFile
from shapewright.runs.folder import Outcome
from shapewright.runs.importing import require_packages
from shapewright.studies.folders import Job, folder_name
from shapewright.studies.identity import Identities
from shapewright.sweeps.task import DIGEST
from shapewright.tracking.run_files import TUNING
from shapewright.tracking.study_record import PairRecord, Trial

if TYPE_CHECKING:
    from shapewright.studies.search import Search, Settings


class PairProgress:
    """Says which runs a pair needs, given the results so far."""

    def __init__(self, file: StudyFile, pair: Pair, identities: Identities) -> None:
        self.pair, self._file, self._identities = pair, file, identities
        self._folder = f"{folder_name(pair.task)}/{folder_name(pair.method)}"
        self._digests: dict[Settings, str] = {}
        self._digest(())  # reads the pair's code now
        self._search: Search | None = None
        if pair.tuning:
            require_packages(["optuna"], "study.tune")
            from shapewright.studies import search

            self._search = search.Search(
                file.loader, pair.tuning, file.direction(pair), self._is_valid
            )

    def advance(self, settled: Callable[[Job], Outcome | None]) -> None:
        """Ends each round of tuning whose runs have all ended. `settled` gives their outcomes."""
        while (search := self._search) and search.open_trials:
            trials = [
                self._trial_jobs(n, s) for n, s in enumerate(search.open_trials, len(search.scores))
            ]
            outcomes = [[settled(job) for job in jobs] for jobs in trials]
            if any(None in trial for trial in outcomes):
                return
            scores = [
                [outcome.score for outcome in trial if outcome and outcome.score is not None]
                for trial in outcomes
            ]
            search.end_round([fmean(s) if len(s) == len(trials[0]) else None for s in scores])

    @property
    def chosen(self) -> "Settings | None":
        """The final runs' settings. None while tuning goes on, or if every trial has failed."""
        if self._search is None:
            return ()
        return None if self._search.open_trials else self._search.best

    def jobs(self) -> Iterator[Job]:
        """Yields the runs of all trials so far and, once settings are chosen, the final runs."""
        if search := self._search:
            for number, settings in enumerate([*search.scores, *search.open_trials]):
                yield from self._trial_jobs(number, settings)
        if (chosen := self.chosen) is not None:
            yield from self._jobs(self._folder, chosen, self._file.design.seeds)

    def expected_names(self) -> Iterator[str]:
        """Yields the folders of all the pair's runs, also those whose settings are not known."""
        if (search := self._search) and (tuning := self.pair.tuning):
            for number in range(tuning.trials if search.open_trials else len(search.scores)):
                yield from (f"{TUNING}/{self._folder}/{number}/{seed}" for seed in tuning.seeds)
        yield from self.final_names()

    def final_names(self) -> list[str]:
        return [f"{self._folder}/{seed}" for seed in self._file.design.seeds]

    def record(self) -> PairRecord:
        scores = self._search.scores if self._search else {}
        trials = {
            settings: Trial(settings=settings, score=score, digest=self._digest(settings))
            for settings, score in scores.items()
        }
        return PairRecord(
            task=self.pair.task,
            method=self.pair.method,
            folder=self._folder,
            tuning_seeds=self.pair.tuning.seeds if self.pair.tuning else (),
            trials=tuple(trials.values()),
            chosen=trials.get(self.chosen or ()),
        )

    def _trial_jobs(self, number: int, settings: "Settings") -> list[Job]:
        assert self.pair.tuning is not None
        return self._jobs(f"{TUNING}/{self._folder}/{number}", settings, self.pair.tuning.seeds)

    def _jobs(self, folder: str, settings: "Settings", seeds: Sequence[int]) -> list[Job]:
        overrides = [*self.pair.overrides, *settings, DIGEST + self._digest(settings)]
        return [Job(f"{folder}/{seed}", [*overrides, f"seed={seed}"]) for seed in seeds]

    def _digest(self, settings: "Settings") -> str:
        if settings not in self._digests:
            config = self._file.loader.compose([*self.pair.overrides, *settings, "seed=0"])
            self._digests[settings] = self._identities.digest(config)
        return self._digests[settings]

    def _is_valid(self, settings: "Settings") -> bool:
        assert self.pair.tuning is not None
        overrides = [*self.pair.overrides, *settings, f"seed={self.pair.tuning.seeds[0]}"]
        return not has_errors(compose_and_check(self._file.loader, overrides).diagnostics)
