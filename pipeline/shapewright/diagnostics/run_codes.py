"""Diagnostic codes for run-time errors, kept here so that `explain CODE` does not import torch."""

from shapewright.diagnostics.record import Code

CANNOT_BUILD = Code(
    "S501",
    "something that the config names cannot be built",
    "`check` imports nothing that a config names. So a wrong `env.id`, a `target` that fails to "
    "import and a rejected argument only appear when the run starts. `check --build` finds these "
    "errors earlier for models, learners, wrappers and scripts.",
)
ENV_DIFFERS = Code(
    "S502",
    "the env is not what the config declares",
    "The env's agents and spaces are compared with the Plan at start-up. Its outputs are checked "
    "at every reset and step, before they are copied. Fix the declaration or the env.",
)
TRACE_DIFFERS = Code(
    "S503",
    "a tensor differs from the Plan",
    "At each stage the real tensors are compared with the predicted shapes. A mismatch after a "
    "`torchrl` transform means that its `output` is declared wrongly. Any other mismatch is a bug "
    "in that stage's component. `trace.jsonl` lists every comparison.",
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
    "The config is valid, but this machine lacks a package, a CUDA device or enough memory.",
)
FOLDER_UNUSABLE = Code(
    "S507",
    "the run's folder cannot be used",
    "A run never overwrites another run's results, and two processes never write to one folder. "
    "Choose a new, writable folder with `hydra.run.dir=`, or `hydra.sweep.dir=` for a sweep. "
    "`resume`, `eval`, `record`, `match`, `report`, `init` and a `frozen` policy all need the "
    "folder of an existing run or sweep.",
)
LOGGING_FAILED = Code(
    "S508",
    "logging failed",
    "A logging failure never stops a run. The run's own log files are completed once they can be "
    "written again. A `WANDB_*` variable with an invalid value is ignored. If W&B is unreachable "
    "at the start, the run is logged offline, and `wandb sync` can upload it later.",
    "warning",
)
CHECKPOINT_FAILED = Code(
    "S509",
    "a checkpoint cannot be written or read",
    "Checkpoints are written atomically, so a failed write leaves earlier checkpoints intact. This "
    "is a warning if the run can continue to the next checkpoint, or resume from an earlier one.",
)
PLAN_DIFFERS = Code(
    "S510",
    "a run cannot be resumed with another Plan",
    "A resumed run may train for longer. It may change `eval`, `checkpoint`, `logger`, `device`, "
    "`distributed`, the worker settings, `env.compiled`, `env.metrics`, and the options for an "
    "env's habits. Any other change would invalidate its weights, its buffer or its learning "
    "curve. The weights must also have the same names and shapes as in the checkpoint.",
)
WORKER_FAILED = Code(
    "S511",
    "a worker process failed",
    "An env raised an exception in a worker, or the worker died or did not respond within "
    "`collector.timeout`. The run saves a checkpoint and stops. With `collector.workers=0`, envs "
    "are stepped in the training process, where a debugger can reach them.",
)
ENV_HABIT = Code(
    "S512",
    "the env has a habit that could give wrong values",
    "A habit is a way in which an env departs from its API. An unambiguous habit is handled, with "
    "a warning if the result is approximate. An ambiguous habit stops the run until an `env` "
    "option says what it means. `shapewright probe` detects habits and writes those options.",
)
ENV_HANGS = Code(
    "S513",
    "an env does not respond",
    "A step or a reset in the run's own process took longer than `collector.timeout`. The run "
    "saves a checkpoint and stops. Native code that never returns to Python can be stopped only in "
    "a worker.",
)
CUT_SHORT = Code(
    "S514",
    "an episode was cut short",
    "An evaluated or recorded episode is truncated after `eval.max_steps` steps, so its return "
    "covers only those steps. The metric `eval/cut_episodes` counts such episodes.",
    "warning",
)
NO_TWIN = Code(
    "S515",
    "a compiled twin cannot be used",
    "A twin is a compiled copy of a library's env. It is used only if it supports the config, "
    "Numba can be imported, and it matches the original in a side-by-side test at the start of the "
    "run. Otherwise `env.compiled: auto` warns and trains on the original, and `true` is an error.",
)
NO_INFO = Code(
    "S516",
    "the env's `info` lacks a metric",
    "A key of `env.metrics` or `env.outcome` is logged only after it first appears in an `info`. "
    "From then on, an episode without the key counts as 0 for `sum`. For `last`, `mean` and `max`, "
    "such an episode stops the run, unless the entry's `missing` says how to count it.",
    "warning",
)
CANNOT_EXPORT = Code(
    "S517",
    "the policy cannot be exported",
    "`export` traces one group's transforms and network. It writes the file only if the traced and "
    "the trained policy choose the same actions on random observations. Stateful TorchRL "
    "transforms, and modules that branch on tensor values, cannot be traced. `--sample` needs a "
    "stochastic policy.",
)
WRONG_ACTION = Code(
    "S518",
    "a scripted policy's action has the wrong shape or is illegal",
    "A script returns one agent's action in the env's format: an index for a `Discrete` space, or "
    "else an array of the space's shape within its bounds. The `action_mask` must allow the "
    "action. Actions are never clipped or rounded.",
)
PROCESS_FAILED = Code(
    "S519",
    "one of a run's processes failed",
    "If one process fails, dies, or keeps the others waiting for `distributed.timeout`, all "
    "processes exit. `shapewright resume` continues from the last checkpoint, and `torchrun "
    "--max-restarts` does so automatically.",
)
