"""The Plan: a checked experiment. It is the checker's output and the runtime's only input."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from shapewright.component import Call, EnvSource, Learning, Recipe
from shapewright.component.frozen import Frozen
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import BATCH, ENV, Spec, Specs
from shapewright.shapes.batches import agent_axes, divided, for_envs
from shapewright.shapes.keys import following

_DEVICE = "auto|cpu|cuda(:(0|[1-9][0-9]?))?"


def _device(name: str) -> str:
    if not re.fullmatch(_DEVICE, name):
        message = "should be `auto`, `cpu`, `cuda`, or one GPU, such as `cuda:1`"
        raise PydanticCustomError("device", message, {"choices": ["auto", "cpu", "cuda", "cuda:1"]})
    return name


Device = Annotated[
    str, AfterValidator(_device), Field(json_schema_extra={"pattern": f"^({_DEVICE})$"})
]
Reduction = Literal["last", "sum", "mean", "max"]
MetricOf = Literal["auto", "team", "agent"]
Missing = float | Literal["skip"] | None
Goal = Literal["max", "min"]
INFO_STAGE = "info"
"""The name of the stage that holds the specs of the values read from the env's `info`."""
COLUMNS = (
    *("obs", "action_mask", "acting", "state"),
    *("new_obs", "new_action_mask", "new_acting", "new_state"),
    *("actions", "rewards", "dones", "terminateds", "truncateds", "episode_starts", "is_absent"),
    *("eps_id", "t", "policy_id", "agent_id", "agent_index", "seat", "group_size"),
)
"""The standard names of a dataset's columns. They follow RLlib where it has such a column."""


class Stage(Frozen):
    """Every key's spec at one point of the pipeline."""

    name: str
    about: str
    """A short description, which `explain` prints."""
    keys: dict[str, Spec]


class Step(Frozen):
    """One transform in a Plan: its recipe, and the name of the stage with its output specs."""

    stage: str
    recipe: Recipe
    is_pure: bool
    """Whether the transform can process all steps of a dataset in one call."""
    has_statistics: bool = False


class ReplayPlan(Frozen):
    """Which of the `transforms` run on a replay buffer's samples instead of before storing."""

    start: int
    """The index of the first transform that is rerun on samples. The buffer stores its input."""
    keys: tuple[str, ...]
    """The keys of the observations that running statistics affect, at any transform's stage."""
    frames: int
    """How many consecutive observations are stored per step, to stack frames after sampling."""


class TwinPlan(Frozen):
    """The env's twin: a compiled simulator that replaces the env during training."""

    recipe: Recipe | None
    """Builds the twin. None if the twin does not support the config."""
    lacks: str = ""
    """Says what the twin does not support, if `recipe` is None."""
    is_required: bool = False


class InfoMetric(Frozen):
    """A key of the env's `info` to log per episode. `reduce` turns its steps' values into one."""

    name: str
    reduce: Reduction
    of: MetricOf = "auto"
    missing: Missing = None


class Shaping(Frozen):
    """A key of the env's `info` that is added to the reward in training."""

    name: str
    weight: float
    until: int | None

    def weight_at(self, frames: int) -> float:
        return self.weight * (max(0, 1 - frames / self.until) if self.until else 1)


class CurriculumStage(Frozen):
    """The env's arguments in training, from the first batch at or after `start` frames."""

    start: int
    args: dict[str, Any]
    twin: TwinPlan | None


class EnvPlan(Frozen):
    """How the envs are made and stepped."""

    source: EnvSource
    patterns: dict[str, tuple[str, ...]]
    """Which agents form each group, as globs over their names."""
    simulator: Recipe
    drawing: dict[str, Any]
    """Extra env arguments that turn rendering on."""
    lends: bool
    is_plain: bool
    follows_device: bool
    gives_arrays: bool = False
    """Whether the env is an `ArrayEnv`, which steps the whole batch of envs in one call."""
    workers: int | Literal["auto"]
    timeout: float
    twin: TwinPlan | None = None
    metrics: dict[str, Reduction] = Field(default={})
    info_metrics: tuple[InfoMetric, ...] = ()
    """The keys that are read from the env's `info`: those of `env.metrics`, then `env.outcome`."""
    agent_returns: bool = False
    sides: dict[str, tuple[str, ...]] | Literal["auto"] | None = None
    outcome: str | None = None
    individual_rewards: bool = False
    curriculum: tuple[CurriculumStage, ...] = ()
    shaping: tuple[Shaping, ...] = ()
    requires: dict[str, str] = Field(default={})
    """The version that each of these packages must have."""


class BufferPlan(Frozen):
    """The specs and the constructor arguments of one replay buffer."""

    groups: tuple[str, ...]
    """The groups that learn from this buffer."""
    specs: dict[str, Spec]
    """The specs of one written step: no `time` axis, and no `next` copies of observations."""
    recipe: Recipe
    burn_in: int = 0
    """How many steps before each sampled slice are read too, for recurrent networks."""


class DataSource(Frozen):
    """How a dataset's files are read. The options are documented in the `dataset` section."""

    path: str
    """`dataset.path` made absolute, so that it works from any folder."""
    files: dict[str, str]
    """The format of each file, by its absolute path."""
    readers: dict[str, Recipe]
    """The recipe of each format's file reader, by the format's name."""
    policies: dict[str, str]
    actions: Literal["auto", "env", "normalised"]
    clip_actions: bool
    unpack_limit: int
    columns: dict[str, str] = Field(default={})
    ignore_columns: tuple[str, ...] = ("*",)
    check_continuity: bool = False
    """Whether `new_obs` must match the next row's `obs`. False for old Plans without the field."""
    episode_end: Literal["terminated", "truncated"] | None = None
    needs_outcomes: bool = True
    """Whether the algorithm uses what followed each action: rewards, flags and `new_obs`."""
    time_limit: int | None = None
    """`env.time_limit`: the episode length at which a recorded termination is a truncation."""


class DatasetHead(NamedTuple):
    """A summary of a dataset's first rows, from which the checker estimates the whole dataset."""

    forms: dict[str, Spec]
    steps: int
    share: float
    """The fraction of the dataset that was read."""
    warnings: tuple[Diagnostic, ...] = ()


class DatasetPlan(Frozen):
    """The dataset that an offline run learns from."""

    source: DataSource
    steps: int
    is_counted: bool
    """Whether the whole dataset was read to count its steps. If not, the count is an estimate."""
    held_out: float
    updates: int
    """Gradient steps per iteration."""


class CheckpointPlan(Frozen):
    """How often a run is saved, in frames, and how many checkpoints are kept."""

    every: int
    keep: int
    best: bool = False


class DistributedPlan(Frozen):
    """How many processes share the run, and how many seconds they wait for each other."""

    processes: int = 1
    timeout: float = 600


class FixedPlan(Frozen):
    """A policy that acts but does not learn."""

    type: Literal["random", "scripted", "frozen"]
    key: str
    """The config key that sets this policy."""
    group: str
    agent: str | None = None
    """The agent that this policy controls, or None for the whole group."""
    script: Call | None = None
    run: str | None = None
    """The source run of a frozen policy, as written in the config."""
    run_group: str | None = None
    sample: bool | Literal["auto", "if_stochastic"] = False
    """Whether a frozen policy samples its actions. `auto`: if that scored better than greedy
    actions in its source run. `if_stochastic`: if the policy is a stochastic one."""
    allow_other_wrappers: bool = True
    pool: tuple[str, ...] = ()
    """If `run` is a list in the config: all its runs, of which one plays in each episode."""
    member: int | None = None
    """The index of `run` in that list, for one of `members`."""

    @property
    def members(self) -> list[Self]:
        """A policy for each run of the pool, or else this policy alone."""
        runs = enumerate(self.pool)
        return [self.replace(run=run, member=index, pool=()) for index, run in runs] or [self]

    @property
    def run_key(self) -> str:
        """The config key that holds the path `run`."""
        return f"{self.key}.run" if self.member is None else f"{self.key}.run.{self.member}"

    @property
    def source_key(self) -> str:
        """The id under which the source run is looked up once loaded, as in `policies: runs/a`."""
        return f"{self.key.partition('.')[0]}: {self.run}"


class SelfPlayPlan(Frozen):
    """The `self_play` options: which groups play against snapshots, and how those are kept."""

    groups: tuple[str, ...]
    pool: int
    every: int
    latest: float


class InitPlan(Frozen):
    """The run whose weights the learners start from."""

    run: str
    """The source run, as written in the config."""
    groups: dict[str, str]
    """Maps each group here to the source run's group that it loads, if that run has it."""

    @property
    def source_key(self) -> str:
        return f"init: {self.run}"


class EvalPlan(Frozen):
    """When and how the policy is scored. The `eval` section documents its fields."""

    episodes: int
    every: int | None
    max_steps: int
    score: str | None
    sample: bool | Literal["auto"] = False
    seed: int | None = 0
    goal: Goal | None = None
    policies: tuple[FixedPlan, ...] = ()
    """Fixed policies that override `Plan.policies` during evaluation."""
    rotates: bool = False
    """Whether the learner is evaluated on each self-play side in turn, against fixed policies."""
    replaced: tuple[str, ...] = ()
    """The learning groups that are not evaluated, because `policies` play all their agents."""
    video: int | None = None
    """The frames between two filmed episodes, or None for no videos."""
    tasks: dict[str, "Plan"] = Field(default={})
    """The Plan of each of `eval.tasks`, without its config and folders. See `Plan.for_task`."""

    @property
    def is_scored_by_wins(self) -> bool:
        """Whether `score` is a win, draw or loss rate, which implies a competitive game."""
        return (self.score or "").endswith(("/win_rate", "/draw_rate", "/loss_rate"))


class Plan(Frozen):
    """A checked experiment: every stage's specs, and a recipe for everything that is built."""

    format_version: Literal[1] = 1
    seed: int
    device: Device
    compile: bool | Literal["auto"] = False
    frames_per_batch: int
    iterations: int
    stages: tuple[Stage, ...]
    env: EnvPlan | None
    """How the envs are made and stepped. None for an offline run with `env.library: none`."""
    transforms: tuple[Step, ...]
    collector: Recipe | None
    dataset: DatasetPlan | None
    """The data that an offline run learns from. None if the run collects its own frames."""
    buffers: tuple[BufferPlan, ...]
    buffer_bytes: int
    """The buffers' total size in bytes at the start, without episodes' final observations."""
    sample_transforms: tuple[Step, ...]
    """The `buffer.transforms`. They are applied to each sample, and to the policy's inputs."""
    learning: dict[str, Learning]
    """How each group learns. A group that has only fixed policies has no entry."""
    evaluation: EvalPlan
    checkpoint: CheckpointPlan
    config: dict[str, Any]
    """The resolved config. Here and in recipes, `${oc.env:...}` is left unresolved."""
    defaults: dict[str, dict[str, Any]] = Field(default={})
    """The options' defaults at the time of checking, by section or component (`algorithm.ppo`)."""
    folders: tuple[str, ...] = ()
    """The folders that are searched first for the user's modules."""
    replay: ReplayPlan | None = None
    policies: tuple[FixedPlan, ...] = ()
    self_play: SelfPlayPlan | None = None
    init: InitPlan | None = None
    distributed: DistributedPlan = Field(default_factory=DistributedPlan)
    """How many processes train the run. The Plan's other counts are totals over all of them."""
    ignored_warnings: tuple[str, ...] = ()

    @property
    def groups(self) -> list[str]:
        return list(self.group_sizes)

    @property
    def group_sizes(self) -> dict[str, int]:
        return {group: axis.size for group, axis in agent_axes(self.specs("env")).items()}

    @property
    def fixed_policies(self) -> tuple[FixedPlan, ...]:
        """The fixed policies of both training and evaluation."""
        return *self.policies, *self.evaluation.policies

    @property
    def all_fixed_policies(self) -> list[FixedPlan]:
        """The fixed policies of training, evaluation and `eval.tasks`, with each run of a pool."""
        plans = (self, *self.evaluation.tasks.values())
        return [
            member for plan in plans for fixed in plan.fixed_policies for member in fixed.members
        ]

    @property
    def scripts(self) -> list[Call]:
        return [policy.script for policy in self.all_fixed_policies if policy.script]

    @property
    def curriculum(self) -> tuple[CurriculumStage, ...]:
        return self.env.curriculum if self.env else ()

    @property
    def has_users_losses(self) -> bool:
        """Whether a group has a user's learner, or extra outputs that only such a one can train."""
        networks = [
            net for learning in self.learning.values() for net in learning.networks.values()
        ]
        has_learner = any(learning.learner for learning in self.learning.values())
        return has_learner or any(network.extra_outputs for network in networks)

    @property
    def scored_groups(self) -> list[str]:
        """The groups whose returns form the default score: the learners that are evaluated."""
        evaluated = [group for group in self.learning if group not in self.evaluation.replaced]
        return evaluated or list(self.learning) or self.groups

    @property
    def total_frames(self) -> int:
        return self.iterations * self.frames_per_batch

    @property
    def most_snapshots(self) -> int:
        """How many snapshots the self-play pool holds at the end of the run."""
        if self.self_play is None:
            return 0
        taken = 1 + min(self.iterations, self.total_frames // self.self_play.every)
        return min(self.self_play.pool, taken)

    @property
    def envs(self) -> int:
        return self.specs("env")[following("done")].shape[0]

    @property
    def infos(self) -> Specs:
        """The specs of the values read from the env's `info` at a step, by `GROUP.info.NAME`."""
        return next((stage.keys for stage in self.stages if stage.name == INFO_STAGE), {})

    def interval_elapsed(self, frames: int, every: int | None) -> bool:
        """Returns whether a job with a period of `every` frames is due at `frames`.

        Every job is due at the end of the run, also with `every=None`.
        """
        return frames == self.total_frames or bool(every and frames % every < self.frames_per_batch)

    def specs(self, stage: str) -> Specs:
        return {entry.name: entry.keys for entry in self.stages}[stage]

    def for_envs(self, count: int, *, render: bool = False) -> Self:
        """Returns the Plan for acting in `count` envs. `render` turns rendering on."""
        stages = [stage.replace(keys=for_envs(stage.keys, count)) for stage in self.stages]
        if env := self.env:
            args = env.source.args | (env.drawing if render else {})
            env = env.replace(source=env.source.replace(envs=count, args=args))
        return self.replace(stages=stages, env=env)

    def for_task(self, name: str) -> "Plan":
        """Returns the Plan for evaluating in one of `eval.tasks`."""
        task = self.evaluation.tasks[name].with_folders(self.folders)
        return task.replace(device=self.device, config={**self.config, **task.config})

    def stage_at(self, frames: int) -> int:
        """Returns the index of the curriculum's stage after `frames`, or -1 before the first."""
        return sum(stage.start <= frames for stage in self.curriculum) - 1

    def at_stage(self, index: int) -> Self:
        """Returns the Plan with the env of a curriculum's stage. For -1, the env stays as it is."""
        if index < 0 or self.env is None:
            return self
        stage = self.curriculum[index]
        return self.replace(
            env=self.env.replace(source=self.env.source.replace(args=stage.args), twin=stage.twin)
        )

    def with_folders(self, folders: Sequence[str]) -> Self:
        """Returns a copy that searches `folders` for the user's modules."""
        if env := self.env:
            env = env.replace(source=env.source.replace(folders=tuple(folders)))
        return self.replace(folders=tuple(folders), env=env)

    def per_process(self) -> Self:
        """Returns the Plan with one process's share of the envs, buffers and samples.

        Frame counts remain totals. Offline, every process holds the whole dataset.
        """
        if (parts := self.distributed.processes) == 1:
            return self
        share = self.for_envs(max(1, self.envs // parts))
        buffer_parts = 1 if self.dataset else parts
        stages = [stage.replace(keys=divided(stage.keys, BATCH, parts)) for stage in share.stages]
        if self.dataset:
            pairs = zip(self.stages, stages, strict=True)
            stages = [whole if whole.name == "buffer" else part for whole, part in pairs]
        buffers = []
        for buffer in self.buffers:
            recipe, specs = dict(buffer.recipe), divided(buffer.specs, ENV, buffer_parts)
            recipe["capacity"] //= buffer_parts
            recipe["batch_size"] //= parts
            buffers.append(buffer.replace(specs=specs, recipe=recipe))
        buffer_bytes = self.buffer_bytes // buffer_parts
        return share.replace(stages=stages, buffers=buffers, buffer_bytes=buffer_bytes)
