"""Reads the fields that a report needs from a run's files, any of which may be corrupted."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from shapewright.checker.metrics import natural_goal
from shapewright.config.merging import children, select
from shapewright.plan import INFO_STAGE
from shapewright.reporting.settings import flat, plain
from shapewright.shapes.keys import group_of
from shapewright.tracking import Comparison
from shapewright.tracking.run_files import EVALUATIONS, METRICS, OUTCOME, PLAN, TRACE

OVERRIDES = ".hydra/overrides.yaml"
HYDRA = ".hydra/hydra.yaml"
FIRST_CONFIG, CONFIG = ".hydra/config.yaml", "config.yaml"
PROVENANCE = "provenance.json"
RUN_MARKERS = (PLAN, METRICS, OUTCOME, OVERRIDES)
"""A folder with any of these is a run."""
CUT_OFF = "is cut off in its last line"
"""The problem that is reported for a JSON-lines file whose last line a kill left incomplete."""

T = TypeVar("T")


class Axis(BaseModel):
    name: str
    size: int


class Predicted(BaseModel):
    """A tensor's spec in `plan.json`."""

    batch: tuple[Axis, ...]
    features: tuple[Axis, ...]
    dtype: str


class Stage(BaseModel):
    name: str
    about: str = ""
    keys: dict[str, Predicted]


class StoredPlan(BaseModel):
    """The fields of a Plan that a report needs. Plans of other versions have them too."""

    config: dict[str, Any]
    seed: int
    iterations: int
    frames_per_batch: int | None = None
    learning: dict[str, Any]
    stages: tuple[Stage, ...]
    evaluation: dict[str, Any] = {}
    defaults: dict[str, dict[str, Any]] = {}

    @property
    def infos(self) -> list[str]:
        """The names of the metrics that the run read from the env's infos (`env.metrics`)."""
        keys = [key for stage in self.stages if stage.name == INFO_STAGE for key in stage.keys]
        return list(dict.fromkeys(key.split(".", 2)[-1] for key in keys))

    @property
    def groups(self) -> list[str]:
        """The learning groups, followed by the groups that only fixed policies play."""
        keys = [key for stage in self.stages if stage.name == "env" for key in stage.keys]
        return list(dict.fromkeys([*self.learning, *filter(None, map(group_of, keys))]))

    @property
    def scored_groups(self) -> list[str]:
        """The groups whose mean is the run's score, like `Plan.scored_groups`."""
        evaluated = [g for g in self.learning if g not in (self.evaluation.get("replaced") or ())]
        return evaluated or list(self.learning) or self.groups

    @property
    def goal(self) -> object:
        """`min` if lower scores are better, `max` if higher, and None if that is unknown."""
        return self.evaluation.get("goal") or natural_goal(str(self.evaluation.get("score") or ""))

    @property
    def is_offline(self) -> bool:
        return any(stage.name == "dataset" for stage in self.stages)


class RunWarning(BaseModel):
    code: str
    message: str
    help: str | None = None


class SavedEvaluation(BaseModel):
    """A file that `eval --save` has written."""

    settings: tuple[str, ...]
    run_frames: int
    metrics: dict[str, float]


class Outcome(BaseModel):
    status: Literal["running", "finished", "failed", "stopped"]
    overrides: tuple[str, ...] | None = None
    frames: int | None = None
    error: str | None = None
    warnings: tuple[RunWarning, ...] = ()


class Provenance(BaseModel):
    variables: dict[str, str] = {}
    """By config key, a hash (HMAC) of each value that was read from an environment variable."""
    key_id: str | None = None
    code_digest: str | None = None
    dataset_digest: str | None = None


_METRICS = TypeAdapter(dict[str, Any])
_COMPARISON = TypeAdapter(Comparison)
_as_words = TypeAdapter(tuple[str, ...]).validate_python
_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class RunFiles:
    """The parsed files of one run. `damage` says, by file name, why any could not be read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.damage: dict[str, str] = {}
        self.plan = self._read_json(PLAN, StoredPlan)
        self.outcome = self._read_json(OUTCOME, Outcome)
        self.trace = self._read_lines(TRACE, _COMPARISON)
        self.provenance = self._read_json(PROVENANCE, Provenance)
        self.overrides = self.outcome.overrides if self.outcome else None
        if self.overrides is None:
            self.overrides = self._read(OVERRIDES, lambda data: _as_words(yaml.safe_load(data)))
        self.metrics = self._read_lines(METRICS, _METRICS)
        saved = {
            p.stem: f"{EVALUATIONS}/{p.name}" for p in sorted(folder.glob(f"{EVALUATIONS}/*.json"))
        }
        self.evaluations = {
            name: evaluation
            for name, file in saved.items()
            if (evaluation := self._read_json(file, SavedEvaluation))
        }

    def presets(self) -> dict[str, str]:
        """Returns the presets that Hydra has recorded for the run, such as `{"env": "kaz"}`."""
        choices = children(select(self.unresolved_config(HYDRA), "hydra.runtime.choices"))
        return {group: plain(name) for group, name in choices if isinstance(name, str)}

    def unresolved_config(self, name: str) -> dict[str, Any]:
        """Returns the run's YAML file `name` with `${...}` unresolved, or `{}` if unreadable."""
        try:
            config = yaml.load((self._folder / name).read_bytes(), _YAML)
            list(flat(config))  # raises unless it is a mapping without a cycle
        except (OSError, AttributeError, TypeError, ValueError, RecursionError, yaml.YAMLError):
            return {}
        return dict(config)

    def _read(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        try:
            return parse((self._folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top level"
            problem = f"is not as expected at {place}: {first['msg']}"
        except (ValueError, RecursionError, yaml.YAMLError):
            problem = "cannot be parsed"
        self.damage[name] = problem
        return None

    def _read_json(self, name: str, model: type[T]) -> T | None:
        return self._read(name, lambda data: TypeAdapter(model).validate_python(json.loads(data)))

    def _read_lines(self, name: str, adapter: TypeAdapter[T]) -> list[T]:
        lines = self._read(name, lambda data: data.split(b"\n")) or []
        rows, corrupt = [], []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    rows.append(adapter.validate_python(json.loads(line)))
            except (ValueError, RecursionError):
                corrupt.append(number)
        if corrupt == [len(lines)]:
            self.damage[name] = CUT_OFF
        elif corrupt:
            self.damage[name] = f"cannot be parsed at line {corrupt[0]}"
        return rows
