"""The Plan: all that the checker proved, and all that the runtime is told."""

from typing import Any, Literal

from shapewright.component import EnvSource, Frozen, Learning, Recipe
from shapewright.shapes import Spec, Specs

Device = Literal["cpu", "cuda", "auto"]


class Stage(Frozen):
    """Every key's spec at one point of the pipeline."""

    name: str
    about: str
    """What happens there, in a few words."""
    keys: dict[str, Spec]


class Step(Frozen):
    """A transform, with the stage that it leads to."""

    stage: str
    recipe: Recipe


class EnvPlan(Frozen):
    source: EnvSource
    patterns: dict[str, tuple[str, ...]]
    """Which agents form each group, as globs over their names."""
    simulator: Recipe
    recipe: Recipe


class BufferPlan(Frozen):
    groups: tuple[str, ...]
    """The groups that learn from it."""
    specs: dict[str, Spec]
    """The keys of a write, without the `next` twins of observations and without `time`."""
    recipe: Recipe


class EvalPlan(Frozen):
    episodes: int
    every: int | None
    max_steps: int


class Plan(Frozen):
    format_version: Literal[1] = 1
    seed: int
    device: Device
    frames_per_batch: int
    iterations: int
    stages: tuple[Stage, ...]
    env: EnvPlan
    transforms: tuple[Step, ...]
    collector: Recipe
    buffers: tuple[BufferPlan, ...]
    buffer_bytes: int
    """What the buffers allocate at the start. Each episode that they hold adds one observation."""
    sample_transforms: tuple[Step, ...]
    """They run on every sample, and on what the policy reads, so that the two agree."""
    learning: dict[str, Learning]
    evaluation: EvalPlan
    config: dict[str, Any]
    """The resolved config. Here and in recipes, `${oc.env:...}` stands unread."""

    @property
    def total_frames(self) -> int:
        return self.iterations * self.frames_per_batch

    def specs(self, stage: str) -> Specs:
        return {each.name: each.keys for each in self.stages}[stage]
