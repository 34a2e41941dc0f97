"""Stores the result of `shapewright eval --save` in the run's folder, where `report` reads it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from shapewright.checker.variants import TASK_NAME
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import Output
from shapewright.runs.trained import PolicySource
from shapewright.tracking.run_files import EVALUATIONS


def evaluation_settings(
    overrides: Sequence[str], episodes: int | None, sample: bool | None
) -> list[str]:
    """Returns what an evaluation's result depends on besides the run, as on the command line."""
    flags = [
        episodes and f"--episodes={episodes}",
        {True: "--sample", False: "--greedy", None: ""}[sample],
    ]
    return [*overrides, *(flag for flag in flags if isinstance(flag, str) and flag)]


class SavedEvaluation:
    """The file `evaluations/NAME.json`. It replaces only an evaluation with the same settings.

    `path` is the evaluated folder or checkpoint, and `settings` are the overrides and flags.
    """

    def __init__(
        self, source: PolicySource, name: str, path: Path, settings: Sequence[str]
    ) -> None:
        assert source.folder is not None
        self._folder, plan = source.folder, source.plan
        if not TASK_NAME.fullmatch(name) or name in (*plan.groups, *plan.evaluation.tasks):
            message = f"an evaluation cannot be saved as `{name}`"
            fix = "use letters, digits, `_` and `-`, and not the name of a group or a task"
            raise Fault(FOLDER_UNUSABLE(message, help=fix))
        checkpoint = [path.name] if path.is_file() else []
        self._settings = [*checkpoint, *map(self._folder.redacted, settings)]
        self.output = Output(self._folder.path / EVALUATIONS / f"{name}.json", repr(self._settings))
        self.output.require_free("save it under another name")

    def write(self, metrics: Mapping[str, float]) -> None:
        run_frames = self._folder.outcome().frames
        record = {"settings": self._settings, "run_frames": run_frames, "metrics": metrics}
        self.output.write(json.dumps({"format_version": 1, **record}, indent=1).encode())
