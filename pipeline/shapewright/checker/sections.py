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


class TopLevel(Options):
    """The keys at the top of a config."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the envs, the networks and the sampling."""
    device: Device = "auto"
    """The networks' device: `cpu`, `cuda`, `cuda:N`, or `auto`, which uses CUDA if available."""
    code: Literal["copy", "current"] = "copy"
    """Whether this command uses the run's saved copy of your modules, or your current files."""
    free_variables: tuple[str, ...] = ()
    """Environment variables, such as a token, whose values may change and do not affect results."""


class _BuildOptions(Options):
    """The options of the `env` section that select and build the env."""

    library: str
    """The env's library. Use `none` to learn from a `dataset` without an env."""
    id: str | None = None
    """The env's id in that library's registry."""
    target: str | None = None
    """An env factory, as `module.callable` or `module.Class.method`. It may be next to FILE."""
    args: dict[str, Any] | None = None
    """Keyword arguments for the env."""
    wrappers: tuple[dict[str, Any], ...] = ()
    """Wrappers, each `{target: module.Class, args: {...}}`. `specs` describe the wrapped env."""
    shape_free_args: tuple[str, ...] = ()
    """Arguments that change no shape, and so can be overridden without a warning."""
    turn_based: bool = False
    """Whether agents move one at a time, as in PettingZoo's AEC API. A frame is then one move."""
    groups: dict[str, str | tuple[str, ...]] | None = None
    """Each group's agents, as a glob over their names or a list. Not needed for one group."""
    action_bounds: Literal["auto", "declared"] = "auto"
    """`auto` treats a huge action bound as unbounded, and gives each agent the bounds of its own
    space. `declared` uses `low` and `high` as written, for every agent."""
    compiled: Literal["auto"] | StrictBool = "auto"
    """Whether to train on the env's compiled twin. `auto` does so if a twin matches the env."""


class MetricOptions(Options):
    """The optional settings of an entry of `env.metrics`."""

    of: MetricOf = "auto"
    """Whom the metric describes. `auto` means `team` if all living agents always agree on it."""
    missing: Missing = None
    """The value for an episode that lacks the key, or `skip`. By default the run stops."""


class MetricEntry(MetricOptions):
    """The long form of an entry of `env.metrics`."""

    reduce: Reduction
    """How the per-step values are reduced to one value per episode."""


class _LogOptions(Options):
    """The options of the `env` section that select the episode metrics."""

    metrics: dict[str, Reduction | MetricEntry] | None = None
    """Keys of `info` to log, each with `last`, `sum`, `mean`, `max` or `{reduce, of, missing}`."""
    metric_defaults: MetricOptions = MetricOptions()
    """The values of `of` and `missing` for each entry of `metrics` that leaves them out."""
    agent_returns: bool = False
    """Whether each agent's return is logged too, as `GROUP/agent_N/return`."""
    individual_rewards: bool = False
    """Declares that each agent has its own reward, even if the rewards happen to be equal."""
    sides: dict[str, tuple[str, ...] | str] | Literal["auto"] | None = "auto"
    """Each side's groups, agents or globs. Unlike `null`, `auto` also infers sides from names."""
    outcome: Annotated[str, Field(min_length=1)] | None = None
    """A key of `info` with an agent's result: above 0 a win, 0 a draw, below 0 a loss."""


class EnvSection(_LogOptions, Habits, _BuildOptions):
    """The `env` section: which env is built, how its steps are interpreted, and what is logged."""


class LearnerSection(Options):
    """The options of the `algorithm` section that every algorithm has."""

    learner: DottedName | None = None
    """Your subclass of the algorithm's learner, as `module.Class`. Other settings still apply."""
    args: dict[str, Any] | None = None
    """Keyword arguments for `learner`, in addition to the algorithm's own settings."""


class SelfPlaySection(Options):
    """The `self_play` section: one side learns, and an earlier snapshot plays the others."""

    pool: Annotated[int, Field(ge=1, le=1000)] = 8
    """How many of the newest snapshots are kept."""
    every: Count = 20000
    """Frames between snapshots. The first snapshot is the initial policy."""
    latest: Fraction = 0.5
    """The probability that the current policy plays, and learns from, all sides of an episode."""
    groups: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The groups that take part. By default all that learn. `env.sides` defines the sides."""


class InitSection(Options):
    """The `init` section: the run whose weights and normalisers this one starts from."""

    run: Annotated[str, Field(min_length=1)]
    """A run's folder or a checkpoint. A relative path is resolved like `dataset.path`."""
    groups: dict[str, str | None] | None = None
    """Maps a group to its name in that run, or to `null` to train the group from scratch."""


class CollectorSection(Options):
    """The `collector` section: how many frames are collected, and in how many envs."""

    num_envs: Count = 16
    """The number of parallel envs."""
    frames_per_batch: Count = 2048
    """Frames in each iteration. A frame is one step of one env, all agents together."""
    total_frames: Count = 122880
    """Frames in the whole run, rounded up to whole batches."""
    workers: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"
    """Processes that step the envs. `auto` starts one per core, unless the run is short."""
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 300
    """The time limit in seconds for a worker to step or reset its envs, also in evaluation."""


class DatasetSection(Options):
    """The `dataset` section: recorded steps to learn from."""

    path: Annotated[str, Field(min_length=1)]
    """A file, folder or glob. It is relative to FILE's folder, or else the working directory."""
    format: str | None = None
    """The file format. By default it is inferred from each file's suffix."""
    updates: Count = 1000
    """Gradient steps in the whole run, rounded up to whole iterations."""
    log_every: Count = 100
    """Gradient steps in an iteration."""
    held_out: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The validation fraction, taken in whole episodes. By default 0.1 without an env, else 0."""
    policies: dict[str, str] = Field(default={})
    """Maps a policy id in the data to a group, where their names differ."""
    columns: dict[str, str] = Field(default={})
    """Maps a standard column name to the name in your files, as in `{obs: pixels}`."""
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
    """Whether out-of-bounds continuous actions are clipped. Otherwise they are an error."""
    unpack_limit: Count = 2**28
    """The maximum size in bytes of one compressed column after unpacking."""


class CheckpointSection(Options):
    """The `checkpoint` section: when a run is saved."""

    every: Count = 32768
    """Frames between checkpoints. There is always one at the end, and when a run is stopped."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many of the newest checkpoints are kept."""
    best: bool = False
    """Whether the policy with the best `eval.score` is kept too, as `checkpoints/best.pt`."""


class DistributedSection(Options):
    """The `distributed` section: the processes that share a run. All counts are their totals."""

    processes: Annotated[int, Field(ge=1, le=MOST_PROCESSES)] | None = None
    """Processes to start. By default 1, or the count of `torchrun` or Slurm. `1` runs alone."""
    timeout: Annotated[float, Field(ge=1, le=10**6)] = 600
    """How many seconds the processes wait for each other before the run fails."""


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
    """Episodes are truncated after this many steps, and counted in `eval/cut_episodes`."""
    score: str | None = None
    """The metric that a run returns to a sweeper. By default the learners' mean final return."""
    goal: Goal | None = None
    """Whether to maximise or minimise the score. By default `max` for returns, `min` for losses."""


class BufferSection(Options):
    """The `buffer` section: how steps are stored and sampled."""

    layout: tuple[Literal["env", "time", "agent"], ...] = (ENV, TIME)
    """`[env, time]`: a row is a team's step. `[env, time, agent]`: a row is one agent's step."""
    capacity: Count | None = None
    """Frames kept, in whole steps of all envs. By default a batch, or up to 100,000 off-policy."""
    batch_size: Count | None = None
    """Rows in a sample. By default 256, or all the rows of a batch if they are fewer."""
    sampler: Literal["uniform", "prioritized", "slice", "episode"] | None = None
    """By default `slice` with a `slice_len` or a recurrent model, and otherwise `uniform`."""
    slice_len: Count | None = None
    """Steps in a slice (by default up to 16) or a padded episode. It must divide `batch_size`."""
    alpha: Fraction = 0.6
    """For `prioritized`: a row is sampled in proportion to its error raised to this power."""
    beta: Fraction = 0.4
    """For `prioritized`: the exponent of the importance weights. 1 corrects the bias fully."""
    n_step: Annotated[int, Field(ge=1, le=1024)] = 1
    """The length of the n-step returns in off-policy targets."""
    renormalize: bool = True
    """Whether replay stores observations from before `normalize`, and normalises each sample."""
    storage: Literal["memory", "disk"] = "memory"
    """`disk` uses memory-mapped files in the run's folder, and deletes them when the run ends."""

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
_STRUCTURED = ("agents", "env", "dims", "specs", "transforms", "algorithm", "model", "policies")
SECTIONS = (*_STRUCTURED, *SETTINGS)
