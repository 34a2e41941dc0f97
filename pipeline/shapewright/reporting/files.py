"""Reads the files of a run's folder, any of which a kill or a full disk may have spoilt."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from shapewright.checker.score import natural_goal
from shapewright.plan import INFO_STAGE
from shapewright.reporting.settings import flat
from shapewright.shapes.keys import group_of
from shapewright.tracking import Comparison
from shapewright.tracking.jsonl import METRICS, OUTCOME, PLAN, TRACE

OVERRIDES = ".hydra/overrides.yaml"
FIRST_CONFIG, CONFIG = ".hydra/config.yaml", "config.yaml"
PROVENANCE = "provenance.json"
MARKS = (PLAN, METRICS, OUTCOME, OVERRIDES)
"""A folder with any of these is a run."""

T = TypeVar("T")


class Axis(BaseModel):
    """An axis as `plan.json` holds it."""

    name: str
    size: int


class Predicted(BaseModel):
    """A spec as `plan.json` holds it."""

    batch: tuple[Axis, ...]
    features: tuple[Axis, ...]
    dtype: str


class Stage(BaseModel):
    """A stage as `plan.json` holds it."""

    name: str
    about: str = ""
    keys: dict[str, Predicted]


class Outline(BaseModel):
    """The little that a report needs of a Plan, so that it reads those of other versions too."""

    config: dict[str, Any]
    seed: int
    iterations: int
    frames_per_batch: int | None = None
    learning: dict[str, Any]
    stages: tuple[Stage, ...]
    evaluation: dict[str, Any] = Field(default={})
    defaults: dict[str, dict[str, Any]] = Field(default={})

    @property
    def infos(self) -> list[str]:
        """The names in `env.metrics`."""
        keys = [key for stage in self.stages if stage.name == INFO_STAGE for key in stage.keys]
        return list(dict.fromkeys(key.split(".", 2)[-1] for key in keys))

    @property
    def groups(self) -> list[str]:
        """Those that learn, and then those that only fixed policies play."""
        keys = [key for stage in self.stages if stage.name == "env" for key in stage.keys]
        return list(dict.fromkeys([*self.learning, *filter(None, map(group_of, keys))]))

    @property
    def scored_groups(self) -> list[str]:
        """As the Plan's."""
        evaluated = [g for g in self.learning if g not in (self.evaluation.get("replaced") or ())]
        return evaluated or list(self.learning) or self.groups

    @property
    def goal(self) -> object:
        """The first release's Plans do not record it."""
        return self.evaluation.get("goal") or natural_goal(str(self.evaluation.get("score") or ""))

    @property
    def is_offline(self) -> bool:
        return any(stage.name == "dataset" for stage in self.stages)


class Outcome(BaseModel):
    """What a report reads of `outcome.json`."""

    status: Literal["running", "finished", "failed", "stopped"]
    overrides: tuple[str, ...] | None = None
    frames: int | None = None
    error: str | None = None


class Provenance(BaseModel):
    """What a report reads of `provenance.json`."""

    variables: dict[str, str] = Field(default={})
    """By config key, a keyed digest of each value that reads an environment variable."""
    key_id: str | None = None
    code_digest: str | None = None
    dataset_digest: str | None = None


@dataclass(frozen=True)
class Damage:
    """What is wrong with one file of a run."""

    file: str
    problem: str
    is_cut: bool = False
    """Only the last line is incomplete, as after a kill."""

    def __str__(self) -> str:
        return f"{self.file} {self.problem}"


_METRICS = TypeAdapter(dict[str, Any])
_COMPARISON = TypeAdapter(Comparison)
_WORDS = TypeAdapter(tuple[str, ...])
_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class RunFiles:
    """The files of one run.

    Gives what can be read, and notes in `damage` what cannot. A missing file is no damage.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.damage: list[Damage] = []

    def plan(self) -> Outline | None:
        return self._whole(PLAN, lambda data: Outline.model_validate(json.loads(data)))

    def outcome(self) -> Outcome | None:
        return self._whole(OUTCOME, lambda data: Outcome.model_validate(json.loads(data)))

    def provenance(self) -> Provenance | None:
        return self._whole(PROVENANCE, lambda data: Provenance.model_validate(json.loads(data)))

    def overrides(self) -> tuple[str, ...]:
        words = self._whole(OVERRIDES, lambda data: _WORDS.validate_python(yaml.safe_load(data)))
        return words or ()

    def written(self, name: str) -> dict[str, Any]:
        """A config with its interpolations. No score depends on it, so its loss is no damage."""
        try:
            config = yaml.load((self._folder / name).read_bytes(), _YAML)
            list(flat(config))  # raises unless it is a mapping without a cycle
        except (OSError, AttributeError, TypeError, ValueError, RecursionError, yaml.YAMLError):
            return {}
        return dict(config)

    def metrics(self) -> list[dict[str, Any]]:
        return self._lines(METRICS, _METRICS)

    def trace(self) -> list[Comparison]:
        return self._lines(TRACE, _COMPARISON)

    def _whole(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        try:
            return parse((self._folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "its top"
            problem = f"is not as expected at {place}: {first['msg']}"
        except (ValueError, RecursionError, yaml.YAMLError):
            problem = "cannot be parsed"
        self.damage.append(Damage(name, problem))
        return None

    def _lines(self, name: str, kind: TypeAdapter[T]) -> list[T]:
        lines = self._whole(name, lambda data: data.split(b"\n")) or []
        rows, spoilt = [], []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    rows.append(kind.validate_python(json.loads(line)))
            except (ValueError, RecursionError):
                spoilt.append(number)
        if spoilt == [len(lines)]:
            self.damage.append(Damage(name, "is cut off in its last line", is_cut=True))
        elif spoilt:
            self.damage.append(Damage(name, f"cannot be parsed at line {spoilt[0]}"))
        return rows
