"""Finds the study to which a run belongs, which gives its task and method their names and order."""

from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.reporting.settings import plain
from shapewright.tracking.run_files import STUDY
from shapewright.tracking.study_record import PairRecord, StudyRecord


class StudyPlace(NamedTuple):
    """A final run's place in its study."""

    study: Path
    position: int
    """The pair's position in the study's file, by task and then by method."""
    pair: PairRecord
    range: tuple[float, float] | None


class StudyFinder:
    """Reads each `study.json` once."""

    def __init__(self) -> None:
        self._places: dict[Path, dict[str, StudyPlace]] = {}

    def place_of(self, run: Path) -> StudyPlace | None:
        """Returns the place of the run in `STUDY/TASK/METHOD/SEED`, or None for any other run."""
        pair = run.resolve().parent
        study = pair.parent.parent
        if study not in self._places:
            self._places[study] = _places(study) if (study / STUDY).is_file() else {}
        return self._places[study].get(f"{pair.parent.name}/{pair.name}")


def _places(study: Path) -> dict[str, StudyPlace]:
    try:
        record = StudyRecord.model_validate_json((study / STUDY).read_bytes())
    except (OSError, ValidationError):
        message = f"`{study / STUDY}` cannot be read as a study's record"
        raise Fault(FOLDER_UNUSABLE(plain(message), help="move it away, or restore it")) from None
    return {
        pair.folder: StudyPlace(study, position, pair, record.ranges.get(pair.task))
        for position, pair in enumerate(record.pairs)
    }
