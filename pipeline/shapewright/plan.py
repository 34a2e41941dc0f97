"""The Plan: all that the checker proved, and all that the runtime is told."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field

from shapewright.component import EnvSource, Frozen, Learning, Recipe
from shapewright.component.target import Call
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import BATCH, ENV, Spec, Specs
from shapewright.shapes.batches import agent_axes, divided, for_envs
from shapewright.shapes.keys import following

_DEVICE = "auto|cpu|cuda(:(0|[1-9][0-9]?))?"


def _device(name: str) -> str:
    if not re.fullmatch(_DEVICE, name):
        raise ValueError("should be `auto`, `cpu`, `cuda`, or one GPU, such as `cuda:1`")
    return name


Device = Annotated[
    str, AfterValidator(_device), Field(json_schema_extra={"pattern": f"^({_DEVICE})$"})
]
Reduction = Literal["last", "sum", "mean", "max"]
MetricOf = Literal["auto", "team", "agent"]
Missing = float | Literal["skip"] | None
Goal = Literal["max", "min"]
INFO_STAGE = "info"
"""The stage of what the env's `info` gives for `env.metrics`. Without those there is none."""
COLUMNS = (
    *(
        "obs",
        "action_mask",
        "acting",
        "state",
        "new_obs",
        "new_action_mask",
        "new_acting",
        "new_state",
    ),
    *("actions", "rewards", "dones", "terminateds", "truncateds", "episode_starts", "is_absent"),
    *("eps_id", "t", "policy_id", "agent_id", "agent_index", "seat", "group_size"),
)
"""The names under which a dataset's columns are read, which are RLlib's where it has them."""


class Stage(Frozen):
    """Every key's spec at one point of the pipeline."""

    name: str
    about: str
    """What happens there, in a few words."""
    keys: dict[str, Spec]


class Step(Frozen):
    """A planned transform, with the stage that it leads to."""

    stage: str
    recipe: Recipe
    is_pure: bool
    """Whether it can take a dataset's steps all at once."""


class TwinPlan(Frozen):
    """The compiled simulator that is to stand in for the env in training."""

    recipe: Recipe | None
    """None if the twin does not cover the config."""
    lacks: str = ""
    """Then, what it does not cover."""
    is_required: bool = False


class InfoMetric(Frozen):
    """A key of the env's `info` that is read. `env.metrics` documents the fields."""

    name: str
    reduce: Reduction
    of: MetricOf = "auto"
    missing: Missing = None


class EnvPlan(Frozen):
    """How the envs are made and stepped."""

    source: EnvSource
    patterns: dict[str, tuple[str, ...]]
    """Which agents form each group, as globs over their names."""
    simulator: Recipe
    drawing: dict[str, Any]
    """The arguments with which it can be filmed."""
    lends: bool
    is_plain: bool
    follows_device: bool
    gives_arrays: bool = False
    """`EnvAdapter` documents these four."""
    workers: int | Literal["auto"]
    timeout: float
    twin: TwinPlan | None = None
    metrics: dict[str, Reduction] = Field(default={})
    info_metrics: tuple[InfoMetric, ...] = ()
    """All that is read from infos: each of `metrics` in full, and then `outcome`."""
    agent_returns: bool = False
    sides: dict[str, tuple[str, ...]] | Literal["auto"] | None = None
    outcome: str | None = None
    individual_rewards: bool = False


class BufferPlan(Frozen):
    """One buffer: whose it is, what it holds and how it is built."""

    groups: tuple[str, ...]
    """The groups that learn from it."""
    specs: dict[str, Spec]
    """The keys of a write, without the `next` twins of observations and without `time`."""
    recipe: Recipe


class DataSource(Frozen):
    """How a dataset's files are read. The options are documented in the `dataset` section."""

    path: str
    """As it was found, so that it holds from any folder."""
    files: dict[str, str]
    """Each file's whole path, and its format."""
    readers: dict[str, Recipe]
    """By format."""
    policies: dict[str, str]
    actions: Literal["auto", "env", "normalised"]
    clip_actions: bool
    unpack_limit: int
    columns: dict[str, str] = Field(default={})
    ignore_columns: tuple[str, ...] = ("*",)
    check_continuity: bool = False
    """The defaults of these two are for stored Plans that lack them."""
    episode_end: Literal["terminated", "truncated"] | None = None
    needs_outcomes: bool = True
    """Whether the algorithm uses what followed each action: rewards, flags and `new_obs`."""
    time_limit: int | None = None
    """`env.time_limit`."""


class DatasetHead(NamedTuple):
    """What the first rows of a dataset show, from which the checker plans for the whole."""

    forms: dict[str, Spec]
    steps: int
    share: float
    """How much of the files these steps take up."""
    warnings: tuple[Diagnostic, ...] = ()


class DatasetPlan(Frozen):
    """The dataset that an offline run learns from."""

    source: DataSource
    steps: int
    is_counted: bool
    """Whether every row has been read. If not, `steps` is a guess from the head of the data."""
    held_out: float
    updates: int
    """In each iteration."""


class CheckpointPlan(Frozen):
    """How often a run is saved, in frames, and how many checkpoints are kept."""

    every: int
    keep: int
    best: bool = False


class DistributedPlan(Frozen):
    """How many processes share the run, and how many seconds one may keep the others waiting."""

    processes: int = 1
    timeout: float = 600


class FixedPlan(Frozen):
    """A policy that plays, and does not learn."""

    type: Literal["random", "scripted", "frozen"]
    key: str
    """Where the config sets it."""
    group: str
    agent: str | None = None
    """The one agent that it plays for, if not for the whole group."""
    script: Call | None = None
    run: str | None = None
    """A frozen policy's run, as the config writes it."""
    run_group: str | None = None
    sample: bool | Literal["auto", "if_stochastic"] = False
    """With `auto`, a frozen policy acts in the way that scored better in its run."""
    allow_other_wrappers: bool = True

    @property
    def loan(self) -> str:
        """What its run is known by once loaded. In another section, the text may mean another."""
        return f"{self.key.partition('.')[0]}: {self.run}"


class SelfPlayPlan(Frozen):
    """Which snapshots the learners play against. The `self_play` section documents its fields."""

    groups: tuple[str, ...]
    pool: int
    every: int
    latest: float


class InitPlan(Frozen):
    """The run whose weights the learners start from."""

    run: str
    """As the config writes it."""
    groups: dict[str, str]
    """Each group's name there. That run need not have it."""

    @property
    def loan(self) -> str:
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
    """They are laid over the Plan's own."""
    rotates: bool = False
    """Whether these fill every side of self-play, so that the learner takes each in turn."""
    replaced: tuple[str, ...] = ()
    """The groups in which they leave the learner no seat."""

    @property
    def is_scored_by_wins(self) -> bool:
        """Whether `score` is a rate of wins, draws or losses, which says that there are rivals."""
        return (self.score or "").endswith(("/win_rate", "/draw_rate", "/loss_rate"))


class Plan(Frozen):
    """A checked experiment: every stage's specs, and a recipe for everything that is built."""

    format_version: Literal[1] = 1
    seed: int
    device: Device
    frames_per_batch: int
    iterations: int
    stages: tuple[Stage, ...]
    env: EnvPlan | None
    """None for `env.library: none`."""
    transforms: tuple[Step, ...]
    collector: Recipe | None
    dataset: DatasetPlan | None
    """It takes the collector's place. A frame is then a row of a sample."""
    buffers: tuple[BufferPlan, ...]
    buffer_bytes: int
    """What the buffers allocate at the start. Each episode that they hold adds one observation."""
    sample_transforms: tuple[Step, ...]
    """They run on every sample, and on what the policy reads, so that the two agree."""
    learning: dict[str, Learning]
    """By group. One that only fixed policies play has none."""
    evaluation: EvalPlan
    checkpoint: CheckpointPlan
    config: dict[str, Any]
    """The resolved config. Here and in recipes, `${oc.env:...}` stands unread."""
    defaults: dict[str, dict[str, Any]] = Field(default={})
    """What options stood for that the config left out, by section or as in `algorithm.ppo`."""
    folders: tuple[str, ...] = ()
    """Where the user's modules are looked for first."""
    policies: tuple[FixedPlan, ...] = ()
    self_play: SelfPlayPlan | None = None
    init: InitPlan | None = None
    distributed: DistributedPlan = Field(default_factory=DistributedPlan)
    """All else in a Plan is the whole run's, whatever the number of processes."""

    @property
    def groups(self) -> list[str]:
        return list(agent_axes(self.specs("env")))

    @property
    def fixed_policies(self) -> tuple[FixedPlan, ...]:
        """Those of training, and those of evaluation."""
        return *self.policies, *self.evaluation.policies

    @property
    def scripts(self) -> list[Call]:
        return [each.script for each in self.fixed_policies if each.script]

    @property
    def scored_groups(self) -> list[str]:
        """Those whose returns make up the default score: the learners' that are evaluated."""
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
        """The keys `GROUP.info.NAME` of one step, for `env.metrics`."""
        return next((each.keys for each in self.stages if each.name == INFO_STAGE), {})

    def is_due(self, frames: int, every: int | None) -> bool:
        """After an iteration: an interval fires when it is passed, not only hit, and at the end."""
        return frames == self.total_frames or bool(every and frames % every < self.frames_per_batch)

    def specs(self, stage: str) -> Specs:
        return {each.name: each.keys for each in self.stages}[stage]

    def for_envs(self, count: int, *, drawn: bool = False) -> Self:
        """The Plan for acting in another number of envs, perhaps ones that can be filmed."""
        stages = [
            Stage(name=each.name, about=each.about, keys=for_envs(each.keys, count))
            for each in self.stages
        ]
        env = self.env
        if env:
            args = {**env.source.args, **(env.drawing if drawn else {})}
            source = env.source.model_copy(update={"envs": count, "args": args})
            env = env.model_copy(update={"source": source})
        return self.model_copy(update={"stages": tuple(stages), "env": env})

    def with_folders(self, folders: Sequence[str]) -> Self:
        """Returns the Plan with other folders in which the user's modules are looked for."""
        update: dict[str, Any] = {"folders": tuple(folders)}
        if self.env:
            source = self.env.source.model_copy(update=update)
            update["env"] = self.env.model_copy(update={"source": source})
        return self.model_copy(update=update)

    def per_process(self) -> Self:
        """The Plan with one process's envs, buffers and samples. Frames stay the whole run's.

        Offline, every process holds the whole dataset.
        """
        if (parts := self.distributed.processes) == 1:
            return self
        own, held = self.for_envs(max(1, self.envs // parts)), 1 if self.dataset else parts
        stages = [
            each.model_copy(update={"keys": divided(each.keys, BATCH, parts)})
            for each in own.stages
        ]
        buffers = [
            BufferPlan(
                groups=each.groups,
                specs=divided(each.specs, ENV, held),
                recipe=each.recipe
                | {"capacity": each.recipe["capacity"] // held}
                | {"batch_size": each.recipe["batch_size"] // parts},
            )
            for each in self.buffers
        ]
        if self.dataset:
            stages = [
                a if a.name == "buffer" else b for a, b in zip(self.stages, stages, strict=True)
            ]
        update = {"stages": tuple(stages), "buffers": tuple(buffers)}
        return own.model_copy(update=update | {"buffer_bytes": self.buffer_bytes // held})
