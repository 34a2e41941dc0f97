"""The schema of the sections that are not components."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, field_validator

from shapewright.component import Count, Fraction, Options
from shapewright.component.env_adapter import Habits
from shapewright.component.target import DottedName
from shapewright.plan import Device, Goal, MetricOf, Missing, Reduction
from shapewright.shapes import AGENT, ENV, TIME
from shapewright.tracking.settings import LoggerSection

NO_ENV = "none"
MOST_PROCESSES = 1024
SECTIONS = (
    "agents",
    "env",
    "dims",
    "specs",
    "transforms",
    "algorithm",
    "model",
    "policies",
    "self_play",
    "init",
    "collector",
    "dataset",
    "buffer",
    "eval",
    "checkpoint",
    "distributed",
    "logger",
)


class TopLevel(Options):
    """The keys at the top of a config."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the envs, the networks and the sampling."""
    device: Device = "auto"
    """Where the networks are: `cpu`, `cuda`, `cuda:N`, or `auto`, which takes CUDA if it can."""
    code: Literal["copy", "current"] = "copy"
    """Whether a run uses its copy of your modules, or today's files. It holds for one command."""
    free_variables: tuple[str, ...] = ()
    """Environment variables, such as a token, whose values may change and do not affect results."""


class _Making(Options):
    """The options of the `env` section that say which env is made."""

    library: str
    """Which adapter steps the env. With `none` there is no env, only a `dataset`."""
    id: str | None = None
    """The env's id in that library's registry."""
    target: str | None = None
    """`module.callable` or `module.Class.method` that returns an env. It may lie beside FILE."""
    args: dict[str, Any] | None = None
    """Passed to the env."""
    wrappers: tuple[dict[str, Any], ...] = ()
    """Each is `{target: module.Class, args: {...}}`, given the env. `specs` are the result's."""
    shape_free_args: tuple[str, ...] = ()
    """Arguments that change no shape, and so can be overridden without a warning."""
    turn_based: bool = False
    """Whether agents move one at a time, as in PettingZoo's AEC API. A frame is then one move."""
    groups: dict[str, str | tuple[str, ...]] | None = None
    """Each group's agents, as a glob over their names or a list. Not needed for one group."""
    action_bounds: Literal["auto", "declared"] = "auto"
    """`auto` takes a huge action bound for no bound, and gives each agent the bounds of its own
    space. `declared` takes `low` and `high` as written, for every agent."""
    compiled: Literal["auto"] | StrictBool = "auto"
    """Whether to train on the env's compiled twin. `auto` does if there is one that is the same."""


class MetricOptions(Options):
    """What an entry of `env.metrics` may say besides its reduction."""

    of: MetricOf = "auto"
    """Whom it describes. `auto` is the `team` if all living agents always get the same value."""
    missing: Missing = None
    """What an episode without the key counts as, or `skip`. Unset, that stops the run."""


class MetricEntry(MetricOptions):
    """The long form of an entry of `env.metrics`."""

    reduce: Reduction
    """How the values of an episode's steps become one."""


class _Measuring(Options):
    """The options of the `env` section that say what is logged of its episodes."""

    metrics: dict[str, Reduction | MetricEntry] | None = None
    """Keys of `info` to log, each with `last`, `sum`, `mean`, `max` or `{reduce, of, missing}`."""
    metric_defaults: MetricOptions = MetricOptions()
    """The values of `of` and `missing` for each entry of `metrics` that leaves them out."""
    agent_returns: bool = False
    """Whether each agent's return is logged too, as `GROUP/agent_N/return`."""
    individual_rewards: bool = False
    """Says that a team's agents are paid separately, even where their rewards happen to agree."""
    sides: dict[str, tuple[str, ...] | str] | Literal["auto"] | None = "auto"
    """Each side's groups, agents or globs. `auto` also goes by agents' names, unlike `null`."""
    outcome: Annotated[str, Field(min_length=1)] | None = None
    """A key of `info` with an agent's result: above 0 a win, 0 a draw, below 0 a loss."""


class EnvSection(_Measuring, Habits, _Making):
    """The `env` section: which env is made, what its habits mean, and what is logged of it."""


class LearnerSection(Options):
    """The options of the `algorithm` section that every algorithm has."""

    learner: DottedName | None = None
    """`module.Class`: your subclass of the algorithm's learner. Its other settings stay."""
    args: dict[str, Any] | None = None
    """Passed to that by name, beside the algorithm's own settings."""


class SelfPlaySection(Options):
    """The `self_play` section: one side learns, and an earlier snapshot plays the others."""

    pool: Annotated[int, Field(ge=1, le=1000)] = 8
    """How many of the newest snapshots are kept."""
    every: Count = 20000
    """Frames between snapshots. The first is of the policy that the run starts with."""
    latest: Fraction = 0.5
    """The chance that the newest policy plays every side of an episode, and learns from all."""
    groups: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The groups that take part. By default every group that learns. `env.sides` has the sides."""


class InitSection(Options):
    """The `init` section: the run whose weights and normalisers this one starts from."""

    run: Annotated[str, Field(min_length=1)]
    """A run's folder, or one of its checkpoints. A relative path is found as `dataset.path` is."""
    groups: dict[str, str | None] | None = None
    """The name that a group had there, if it had another, or `null` for one that starts anew."""


class CollectorSection(Options):
    """The `collector` section: how many frames are collected, and in how many envs."""

    num_envs: Count = 16
    """Envs that are stepped together."""
    frames_per_batch: Count = 2048
    """Frames in each iteration. A frame is one step of one env, all agents together."""
    total_frames: Count = 122880
    """Frames in the whole run, rounded up to whole batches."""
    workers: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"
    """Processes that step the envs. `auto` takes one for each core, unless the run is short."""
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 300
    """Seconds that a process may take over a step or a reset of its envs, also in evaluation."""


class DatasetSection(Options):
    """The `dataset` section: recorded steps to learn from."""

    path: Annotated[str, Field(min_length=1)]
    """A file, a folder or a glob. A relative one is found from FILE, then from where you are."""
    format: str | None = None
    """By default, each file's suffix says."""
    updates: Count = 1000
    """Gradient steps in the whole run, rounded up to whole iterations."""
    log_every: Count = 100
    """Gradient steps in an iteration."""
    held_out: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the steps that is only scored, in whole episodes. 0.1 with no env, else 0."""
    policies: dict[str, str] = Field(default={})
    """The group of each policy of the data that is not named after one."""
    columns: dict[str, str] = Field(default={})
    """The file's name for each column that is not recognised, as in `{obs: pixels}`."""
    ignore_columns: list[str] = Field(default=[])
    """Columns that are not read. `"*"` means all but RLlib's names and those in `columns`."""
    episode_end: Literal["terminated", "truncated"] | None = None
    """How episodes end in data that has no termination flag. `bc` does not need it."""
    check_continuity: bool = True
    """Whether data is refused if its `new_obs` column seems to be shifted against `obs`."""
    actions: Literal["auto", "env", "normalised"] | None = "auto"
    """The units of continuous actions: the env's (also `null`), or -1 to 1 between the bounds.

    `auto` reads them in the env's units, and stops if they could just as well be normalised.
    """
    clip_actions: bool = False
    """Whether a continuous action beyond its bounds is clipped, as an env would, or refused."""
    unpack_limit: Count = 2**28
    """The most bytes that one packed column may unpack to."""


class CheckpointSection(Options):
    """The `checkpoint` section: when a run is saved."""

    every: Count = 32768
    """Frames between checkpoints. There is always one at the end, and when a run is stopped."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many of the newest are kept."""
    best: bool = False
    """Whether the policy with the best `eval.score` is kept too, as `checkpoints/best.pt`."""


class DistributedSection(Options):
    """The `distributed` section: the processes that share a run. All counts are their totals."""

    processes: Annotated[int, Field(ge=1, le=MOST_PROCESSES)] | None = None
    """How many to start here. By default 1, or those of `torchrun` or Slurm, which `1` ignores."""
    timeout: Annotated[float, Field(ge=1, le=10**6)] = 600
    """Seconds that a process may keep the others waiting."""


class EvalSection(Options):
    """The `eval` section: when and how the policy is scored."""

    episodes: Annotated[int, Field(ge=0, le=10**6)] | None = None
    """Episodes in each evaluation. By default one for each env, and 0 means no evaluation."""
    every: Count | None = None
    """Frames between evaluations. There is always one at the end."""
    sample: Literal["auto"] | StrictBool = "auto"
    """Whether actions are sampled or greedy. `auto` tries both, and reports the better."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """Gives runs with different seeds the same episodes. By default they follow the run's seed."""
    max_steps: Count = 30000
    """An episode that has not ended after this many steps is cut short, and said to be."""
    score: str | None = None
    """The metric that a run returns to a sweeper. By default the learners' mean final return."""
    goal: Goal | None = None
    """Which way the score is better. By default `max` for a return, and `min` for a loss."""


class BufferSection(Options):
    """The `buffer` section: how steps are stored and sampled."""

    layout: tuple[Literal["env", "time", "agent"], ...] = (ENV, TIME)
    """`[env, time]`: a row is a team's step. `[env, time, agent]`: a row is one agent's step."""
    capacity: Count | None = None
    """Frames held, in whole steps of all envs. By default a batch, or off-policy up to 100,000."""
    batch_size: Count | None = None
    """Rows in a sample. By default 256, or all the rows of a batch if they are fewer."""
    sampler: Literal["uniform", "prioritized", "slice", "episode"] | None = None
    """By default `slice` with a `slice_len` or a recurrent model, and otherwise `uniform`."""
    slice_len: Count | None = None
    """Steps in a slice (by default up to 16) or a padded episode. It divides `batch_size`."""
    alpha: Fraction = 0.6
    """For `prioritized`: the power of its error to which a row's chance is proportional."""
    beta: Fraction = 0.4
    """For `prioritized`: how far the importance weights undo that."""
    n_step: Annotated[int, Field(ge=1, le=1024)] = 1
    """The most steps that an off-policy target sums rewards over."""
    storage: Literal["memory", "disk"] = "memory"
    """`disk` maps files in the run's folder, which are gone when the run is."""

    @field_validator("layout")
    @classmethod
    def _is_a_layout(cls, layout: tuple[str, ...]) -> tuple[str, ...]:
        if layout not in ((ENV, TIME), (ENV, TIME, AGENT)):
            raise ValueError("should be `[env, time]` or `[env, time, agent]`")
        return layout

    @property
    def agent_rows(self) -> bool:
        return AGENT in self.layout


SETTINGS: dict[str, type[Options]] = {
    "self_play": SelfPlaySection,
    "init": InitSection,
    "collector": CollectorSection,
    "dataset": DatasetSection,
    "buffer": BufferSection,
    "eval": EvalSection,
    "checkpoint": CheckpointSection,
    "distributed": DistributedSection,
    "logger": LoggerSection,
}
"""The sections that hold plain options."""
