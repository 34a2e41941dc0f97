"""The pydantic models of the config sections that have fixed options, such as `collector`."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, field_validator

from shapewright.component import Count, Fraction, Options
from shapewright.component.env_adapter import Habits
from shapewright.component.target import DottedName
from shapewright.diagnostics.run_codes import HEALTH_CODES
from shapewright.plan import Device, Goal, MetricOf, Missing, Reduction
from shapewright.shapes import AGENT, ENV, TIME
from shapewright.tracking.settings import LoggerSection

NO_ENV = "none"
MOST_PROCESSES = 1024
MOST_VARIANTS = 100
"""The limit on the stages of `env.curriculum`, and on `eval.tasks`."""


class TopLevel(Options):
    """The keys at the top of a config."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the envs, the networks and the sampling."""
    device: Device = "auto"
    """The networks' device: `cpu`, `cuda`, `cuda:N`, or `auto`, which uses CUDA if available."""
    compile: bool | Literal["auto"] = "auto"
    """Whether to compile the policy's step and the update. `auto` does on a CPU, if the run is long
    enough to repay it. With `true`, a failure to compile is an error."""
    code: Literal["copy", "current"] = "copy"
    """Whether a stored run imports its saved `copy` of your modules, or your `current` files."""
    free_variables: tuple[str, ...] = ()
    """Environment variables, such as a token, that may differ when a stored run is used again."""
    ignore_warnings: tuple[Literal[HEALTH_CODES], ...] = ()  # type: ignore[valid-type]
    """Warnings that the run is not learning to leave out, such as `S803` in a matrix game."""


class _BuildOptions(Options):
    """The options of the `env` section that select and build the env."""

    library: str
    """The env's library. Use `none` to learn from a `dataset` without an env."""
    id: str | None = None
    """The env's id in that library's registry."""
    target: str | None = None
    """Your env factory, as `module.callable` or `module.Class.method`. The module is installed, or
    lies beside the experiment file."""
    args: dict[str, Any] | None = None
    """Keyword arguments for the env."""
    wrappers: tuple[dict[str, Any], ...] = ()
    """Wrappers, each `{target: module.Class, args: {...}}`. `specs` describe the wrapped env."""
    shape_free_args: tuple[str, ...] = ()
    """Names in `env.args` that change no shape, and so can be overridden without a warning."""
    turn_based: bool = False
    """Whether agents move one at a time, as in PettingZoo's AEC API. A frame is then one move."""
    groups: dict[str, str | tuple[str, ...]] | None = None
    """Each group's agents, as a glob over their names or a list. Not needed for one group."""
    action_bounds: Literal["auto", "declared"] = "auto"
    """`auto` treats a huge action bound as unbounded, and gives each agent the bounds of its own
    space. `declared` uses `low` and `high` as written, for every agent."""
    requires: dict[str, str] | None = None
    """Packages with their versions in quotes, as in `{jaxmarl: "0.2.0"}`. The env is not built
    with any other version."""


class ShapingEntry(Options):
    """An entry of `env.shaping`."""

    weight: float = 1.0
    """What the value is multiplied by at the start of training."""
    until: Count | None = None
    """The frames at which the weight has fallen linearly to 0. By default it stays constant."""


class _TrainingOptions(Options):
    """The options of the `env` section that apply in training, and not in evaluation."""

    compiled: Literal["auto"] | StrictBool = "auto"
    """Whether to train on the env's compiled twin. `auto` does so if a twin matches the env."""
    curriculum: Annotated[tuple[dict[str, Any], ...], Field(max_length=MOST_VARIANTS)] = ()
    """Stages of training, each `{from: FRAMES, args: {...}}`. A stage's `args` are laid over
    `env.args`. Evaluation always uses `env.args` as they are."""
    shaping: (
        Annotated[dict[Annotated[str, Field(min_length=1)], ShapingEntry], Field(max_length=100)]
        | None
    ) = None
    """Keys of `info` that are added to the reward in training, each with `{weight, until}`. No
    logged return includes them."""


class MetricOptions(Options):
    """The optional settings of an entry of `env.metrics`."""

    of: MetricOf = "auto"
    """`team` logs one value per episode, and `agent` reduces each agent's values and averages the
    results. `auto` is `team` while all living agents report the same value."""
    missing: Missing = None
    """The value for an episode that lacks the key, or `skip`. By default the run stops."""


class MetricEntry(MetricOptions):
    """An entry of `env.metrics` that is written as a mapping: `{reduce, of, missing}`."""

    reduce: Reduction
    """How the per-step values are reduced to one value per episode."""


class _LogOptions(Options):
    """The options of the `env` section that select the episode metrics."""

    metrics: dict[str, Reduction | MetricEntry] | None = None
    """Keys of `info` to log, each with `last`, `sum`, `mean`, `max` or `{reduce, of, missing}`."""
    metric_defaults: MetricOptions = MetricOptions()
    """Defaults for the `of` and `missing` settings of every entry of `env.metrics`."""
    agent_returns: bool = False
    """Whether each agent's return is logged too, as `GROUP/agent_N/return`."""
    individual_rewards: bool = False
    """Whether the logged `return` is always the mean of the agents' own returns. Otherwise,
    rewards that are equal for all living agents count as one team reward."""
    sides: dict[str, tuple[str, ...] | str] | Literal["auto"] | None = "auto"
    """Maps each side's name to its groups, agents or globs. By default opposing groups are sides.
    Unlike `null`, `auto` also splits a lone group by agent names, such as `red_0` and `blue_0`."""
    outcome: Annotated[str, Field(min_length=1)] | None = None
    """A key of `info` with an agent's result: above 0 a win, 0 a draw, below 0 a loss."""


class EnvSection(_LogOptions, Habits, _TrainingOptions, _BuildOptions):
    """The `env` section: which env is built, how its steps are interpreted, and what is logged."""


class LearnerSection(Options):
    """The options of the `algorithm` section that every algorithm has."""

    learner: DottedName | None = None
    """Your subclass of the algorithm's learner, as `module.Class`. Other settings still apply."""
    args: dict[str, Any] | None = None
    """Keyword arguments for `learner`, in addition to the algorithm's own settings."""


class SelfPlaySection(Options):
    """The `self_play` section: the learner plays against snapshots of its earlier self."""

    pool: Annotated[int, Field(ge=1, le=1000)] = 8
    """How many of the newest snapshots are kept."""
    every: Count = 20000
    """Frames between snapshots. The first snapshot is the initial policy."""
    latest: Fraction = 0.5
    """The fraction of episodes in which the current policy plays all sides, with no snapshot."""
    groups: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The groups that take part. By default all that learn. `env.sides` defines the sides."""


class InitSection(Options):
    """The `init` section: the run whose weights and normalisers this one starts from."""

    run: Annotated[str, Field(min_length=1)]
    """A run's folder or a checkpoint. A relative path is resolved like `dataset.path`."""
    groups: dict[str, str | None] | None = None
    """Maps a group here to the source run's group to load, or to `null` to start from scratch."""


class CollectorSection(Options):
    """The `collector` section: how many frames are collected, and in how many envs."""

    num_envs: Count = 16
    """The number of parallel envs."""
    frames_per_batch: Count = 2048
    """Frames in each iteration. A frame is one step of one env, all agents together."""
    total_frames: Count = 122880
    """Frames in the whole run, rounded up to whole batches."""
    workers: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"
    """How many processes step the envs. `auto` starts one per core, unless the run is short."""
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 300
    """The time limit in seconds for a worker to step or reset its envs, also in evaluation."""


class DatasetSection(Options):
    """The `dataset` section: recorded steps to learn from."""

    path: Annotated[str, Field(min_length=1)]
    """The data's file, folder or glob, relative to the YAML's folder or the working directory."""
    format: str | None = None
    """The file format. By default it is inferred from each file's suffix."""
    updates: Count = 1000
    """Gradient steps in the whole run, rounded up to whole iterations."""
    log_every: Count = 100
    """Gradient steps between two logs of the metrics, which is one iteration of an offline run."""
    held_out: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The validation fraction, taken in whole episodes. By default 0.1 without an env, else 0."""
    policies: dict[str, str] = Field(default={})
    """Maps a policy id in the data to a group, where their names differ."""
    columns: dict[str, str] = Field(default={})
    """Maps a standard column name to the name in your files, as in `{obs: pixels}`."""
    ignore_columns: list[str] = Field(default=[])
    """Columns that are not read. `"*"` means all but RLlib's standard ones and those that
    `dataset.columns` names."""
    episode_end: Literal["terminated", "truncated"] | None = None
    """Whether the data's episodes were `terminated` or `truncated`, if no column says so."""
    check_continuity: bool = True
    """Whether to refuse data where a row's `new_obs` is not the `obs` of the agent's next row."""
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
    """The `distributed` section: the processes that split one run's envs and samples."""

    processes: Annotated[int, Field(ge=1, le=MOST_PROCESSES)] | None = None
    """The number of training processes. By default 1, or as many as `torchrun` or Slurm started."""
    timeout: Annotated[float, Field(ge=1, le=10**6)] = 600
    """How many seconds the processes wait for each other before the run fails."""


class EvalSection(Options):
    """The `eval` section: when and how the policy is scored."""

    episodes: Annotated[int, Field(ge=0, le=10**6)] | None = None
    """Episodes in each evaluation. By default one for each env, and 0 means no evaluation."""
    every: Count | None = None
    """Frames between evaluations. There is always one at the end."""
    sample: Literal["auto"] | StrictBool = "auto"
    """`true` samples actions, `false` is greedy, and `auto` tries both and reports the better."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """The seed of the evaluation episodes. By default it is derived from the run's seed."""
    max_steps: Count = 30000
    """Episodes are truncated after this many steps, and counted in `eval/cut_episodes`."""
    score: str | None = None
    """The metric that a run returns to a sweeper. By default the learners' mean final return."""
    goal: Goal | None = None
    """Whether to maximise or minimise the score. By default `max` for returns, `min` for losses."""
    video: StrictBool | Count = False
    """Frames between two filmed episodes. `true` means `eval.every`, or else a fifth of the run."""
    tasks: Annotated[dict[str, dict[str, Any] | None], Field(max_length=MOST_VARIANTS)] | None = (
        None
    )
    """Further envs to evaluate in, by name. Each changes keys of `env`, `agents`, `dims`, `specs`,
    `policies` or `eval`, and is logged as `eval/NAME/GROUP/return` and so on."""


class BufferSection(Options):
    """The `buffer` section: how steps are stored and sampled."""

    layout: tuple[Literal["env", "time", "agent"], ...] = (ENV, TIME)
    """`[env, time]`: a buffer row is a whole group's step. `[env, time, agent]`: one agent's."""
    capacity: Count | None = None
    """The buffer's size in frames. By default one batch, or off-policy up to 100,000."""
    batch_size: Count | None = None
    """Steps in a minibatch, each a group's or one agent's (see `layout`). By default up to 256."""
    sampler: Literal["uniform", "prioritized", "slice", "episode"] | None = None
    """How minibatches are sampled. A `slice` is consecutive steps, and is the default with a
    `slice_len` or a recurrent model. Otherwise the default is `uniform`."""
    slice_len: Count | None = None
    """Steps in a sampled slice (by default up to 16) or padded episode. It divides `batch_size`."""
    burn_in: Annotated[int, Field(ge=0, le=1024)] = 0
    """R2D2's burn-in: steps before each slice that only refresh an RNN's stored hidden state."""
    alpha: Fraction = 0.6
    """The exponent of prioritized replay: a step is sampled in proportion to `error ** alpha`."""
    beta: Fraction = 0.4
    """For `prioritized`: the exponent of the importance weights. 1 corrects the bias fully."""
    n_step: Annotated[int, Field(ge=1, le=1024)] = 1
    """The length of the n-step returns in off-policy targets."""
    renormalize: bool = True
    """Whether replay stores observations from before `normalize`, and normalises each sample."""
    storage: Literal["memory", "disk"] = "memory"
    """Where the buffer lives. `disk` is memory-mapped files in the run's folder, until it ends."""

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
"""The model of each top-level section that has fixed options, by the section's name."""
_STRUCTURED = ("agents", "env", "dims", "specs", "transforms", "algorithm", "model", "policies")
SECTIONS = (*_STRUCTURED, *SETTINGS, "study")
