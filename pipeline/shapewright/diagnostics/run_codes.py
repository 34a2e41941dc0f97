"""Codes for what only a run can find. They live here so that `explain CODE` needs no torch."""

from shapewright.diagnostics.record import Code

CANNOT_BUILD = Code(
    "S501",
    "something that the config names cannot be built",
    "`check` imports nothing that a config names, so a wrong `env.id`, a `target` that does not "
    "import and an argument that is refused all show when the run starts. `check --build` "
    "finds them in a model, a learner, a wrapper and a script.",
)
ENV_DIFFERS = Code(
    "S502",
    "the env is not what the config declares",
    "The live env's agents and spaces are compared with the Plan at start-up, and what it returns "
    "is compared at every reset and step, before it is copied. Mend the declaration or the env.",
)
TRACE_DIFFERS = Code(
    "S503",
    "a tensor differs from the Plan",
    "At each stage the real tensors are compared with the predicted shapes. After a `torchrl` "
    "transform, a mismatch means that its `output` is declared wrongly. Anywhere else it is a bug "
    "in the component of that stage. `trace.jsonl` holds every comparison.",
)
WRITE_REFUSED = Code(
    "S504",
    "the buffer refuses a write",
    "Every write must be an `[env, time]` batch with exactly the keys, shapes and dtypes that the "
    "buffer was allocated for, and must fit in it. A refused write changes nothing.",
)
NOT_FINITE = Code(
    "S505",
    "a value is NaN or infinite",
    "The run stops at the first observation, reward or loss that is not finite, since every later "
    "update would be meaningless.",
)
MACHINE_LACKS = Code(
    "S506",
    "this machine cannot run the config",
    "The config is consistent, but the run needs a package, a CUDA device or an amount of memory "
    "that is not here.",
)
FOLDER_UNUSABLE = Code(
    "S507",
    "the run's folder cannot be used",
    "A run never overwrites another run's results, and two processes never write one folder. Name "
    "a new, writable one with `hydra.run.dir=` or, for a sweep, `hydra.sweep.dir=`. `resume`, "
    "`eval`, `record`, `match` and `report` need the folder that a run or a sweep has left, and "
    "so do `init` and a `frozen` policy.",
)
LOGGING_FAILED = Code(
    "S508",
    "logging failed",
    "A log that cannot be written never stops a run. The run's own files are made whole "
    "once they can be written again. A `WANDB_*` variable with a wrong value is ignored. "
    "If W&B cannot be "
    "reached at the start, the run is logged offline, and `wandb sync` can upload it later.",
    "warning",
)
CHECKPOINT_FAILED = Code(
    "S509",
    "a checkpoint cannot be written or read",
    "A checkpoint gets its name only once it is whole on the disk, so a failed write spares the "
    "earlier ones. It is a warning while the run can go on: to the next checkpoint, or from the "
    "one before.",
)
PLAN_DIFFERS = Code(
    "S510",
    "a run cannot be resumed with another Plan",
    "A resumed run may be longer, and may have other `eval`, `checkpoint`, `logger`, `device`, "
    "`distributed` and worker settings, `env.compiled`, `env.metrics`, and the options for an "
    "env's habits. Anything else would make its weights, its buffer or its curve mean "
    "something different. So would weights of other names or shapes than the checkpoint's.",
)
WORKER_FAILED = Code(
    "S511",
    "a worker process failed",
    "An env raised an exception in a worker, or the worker died, or it gave no answer within "
    "`collector.timeout`. The run saves a checkpoint and stops. With `collector.workers=0`, envs "
    "are stepped in the training process, where a debugger can reach them.",
)
ENV_HABIT = Code(
    "S512",
    "the env has a habit that could give wrong values",
    "A habit that has one meaning is honoured, with a warning if something can only be "
    "approximated. One that has two stops the run until an option of `env` settles it. "
    "`shapewright probe` looks for habits, and writes those options.",
)
ENV_HANGS = Code(
    "S513",
    "an env does not answer",
    "A step or a reset in the run's own process took longer than `collector.timeout`. The run "
    "saves a checkpoint and stops. Native code that never returns to Python can be stopped only "
    "in a worker.",
)
CUT_SHORT = Code(
    "S514",
    "an episode was cut short",
    "An episode that is evaluated or recorded ends after `eval.max_steps` steps, so its return "
    "is only what it had earned by then. The metric `eval/cut_episodes` counts such episodes.",
    "warning",
)
NO_TWIN = Code(
    "S515",
    "a compiled twin cannot be used",
    "A twin stands in for a library's env only if it covers the config, Numba imports, and it "
    "gives what the original does when the two are played side by side at the run's start. "
    "Otherwise `env.compiled: auto` warns and trains on the original, and `true` is an error.",
)
NO_INFO = Code(
    "S516",
    "the env's `info` lacks a metric",
    "A key of `env.metrics` or `env.outcome` is logged only once an `info` has had it. An episode "
    "without it then counts as 0 in a `sum`. For `last`, `mean` and `max` such an episode stops "
    "the run, unless the entry's `missing` says what it counts as.",
    "warning",
)
CANNOT_EXPORT = Code(
    "S517",
    "the policy cannot be exported",
    "`export` traces one group's transforms and network. It then gives the same random "
    "observations to the file and to the trained policy, and writes the file only if the actions "
    "agree. A TorchRL transform with a memory, and a module that branches on its tensors' values, "
    "cannot be traced. Only a stochastic policy can be exported with `--sample`.",
)
WRONG_ACTION = Code(
    "S518",
    "a scripted policy's action is misshapen or illegal",
    "A script returns one agent's action as the env takes it: an index for a `Discrete` space, "
    "and else an array of the space's shape, within its bounds. Its `action_mask` must allow it. "
    "Nothing is clipped or rounded into place.",
)
PROCESS_FAILED = Code(
    "S519",
    "one of a run's processes is lost",
    "If a process fails, dies, or keeps the others waiting for `distributed.timeout`, all of them "
    "end. The run goes on from its last checkpoint with `shapewright resume`, or by itself under "
    "`torchrun --max-restarts`.",
)
