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
    "at every reset and step, before they are copied. Fix the declaration or the env. "
    "`shapewright probe FILE` lists where the two differ.",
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
    "A resumed run may train for longer, and may change where it runs and what it measures. The "
    "guide to resuming lists those keys. Any other change would invalidate its weights, its buffer "
    "or its learning curve. The weights must also have the same names and shapes as in the "
    "checkpoint.",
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
NOT_COMPILED = Code(
    "S522",
    "the policy's step or the update runs eagerly",
    "Compiling needs a C++ compiler on a CPU, and code that only computes with tensors. Code that "
    "reads a tensor's value in Python, or a Python value that keeps changing, runs eagerly. That "
    "is slower, and differs only by rounding. With `compile: true`, this is an error, unless "
    "the cause is a Python value that changes.",
)

# Datasets
UNREADABLE_DATA = Code(
    "S601",
    "a dataset cannot be read",
    "`dataset.path` names a file, a folder or a glob, and every file must be complete. A pickled "
    "column may refer only to numpy's array constructors, and no code in it is ever executed.",
)
DATA_DIFFERS = Code(
    "S602",
    "a dataset's values are not what the specs declare",
    "A column is converted only if the conversion is lossless and unambiguous: between indices and "
    "one-hots, with or without a last axis of size 1, flattened or not. Any other mismatch is an "
    "error, and no row is dropped. `check` reads the first rows, and a run reads all rows. "
    "Ambiguous data is also refused: an unused column that looks like an episode flag, or "
    "continuous actions that may or may not be normalised.",
)
ROWS_DIFFER = Code(
    "S603",
    "a dataset's rows do not form the declared teams",
    "Each policy in the data maps to the group of the same name, unless `dataset.policies` names "
    "another. Agents' rows are joined on `eps_id` and `t`. A group needs one value of `agent_id` "
    "(or else `agent_index`) per agent. All rows of a step must have the same state. Turn-based "
    "rows without `acting` need a `t` that orders the moves. In consecutive steps, a row's "
    "`new_obs` must equal the `obs` of the same agent's next row.",
)
UNVERIFIED = Code(
    "S604",
    "a property of a dataset cannot be verified",
    "`check` cannot read the data without numpy and the format's package. The first rows may not "
    "reveal the units of continuous actions. Files with other suffixes in the folder may or may "
    "not be data. If `new_obs` never equals the next row's `obs`, the rows may have been shuffled. "
    "An agent with no rows at a step may be waiting for its turn, may not have joined, or may not "
    "exist.",
    "warning",
)

# The start-up tests of a network, and the first call of a loss
WRONG_OUTPUT = Code(
    "S701",
    "a network fails, or returns the wrong shape",
    "`check --build` and the start of a run test each network on random inputs: a batch whose size "
    "differs from every other axis, and a single row. The network must return one float32 tensor "
    "with finite gradients: `[batch, outputs]`, or `[batch, agent, outputs]` for a team.",
)
MIXES_ROWS = Code(
    "S702",
    "one row of a batch changes another's output",
    "The rows of a batch are unrelated steps, and are batched differently for acting and learning. "
    "A network that attends, normalises or averages along axis 0, or keeps state between calls, "
    "trains without an error but relies on information that it does not have when it acts.",
)
DEAD_INFLUENCE = Code(
    "S703",
    "a dead agent changes a living agent's output",
    "A dead agent's rows are padding. A module with `scope: team` must use its `alive` keyword to "
    "mask those rows out of every sum, mean, max and softmax over agents.",
)
NOT_TRAINED = Code(
    "S704",
    "a weight is not trained, or not saved",
    "A parameter that does not affect the outputs gets no gradient, which is a warning. It is an "
    "error if no parameter gets a gradient, or if the outputs depend on something that is not "
    "optimised or saved, such as a layer in a plain list or a random tensor that is not a buffer. "
    "A run also stops if a learner's loss depends on a weight that no optimiser trains.",
    "warning",
)
NOT_DETERMINISTIC = Code(
    "S705",
    "a network is random, or differs between training and acting",
    "A network that is random while acting cannot be evaluated reproducibly or exported. For a PPO "
    "policy this is an error, since the probability ratio would differ from 1 before any update. "
    "For the same reason PPO updates its policy in evaluation mode, where dropout has no effect. "
    "With any algorithm, batch statistics should exclude dead agents.",
    "warning",
)
WRONG_LOSS = Code(
    "S706",
    "a loss has the wrong shape, or no gradient",
    "A learner's `losses` returns a dict of scalar tensors, whose names must differ from the "
    "episode metrics. Entries named `loss_*` are minimised. A masked mean needs exactly one term "
    "per mask entry, since torch would silently broadcast any other shape.",
)
NOT_MONOTONIC = Code(
    "S707",
    "a mixer is not monotonic",
    "Each agent takes the action with its own highest Q-value, and targets assume that this gives "
    "the highest team value. A mixer must make that so for any weights, as with `abs` or "
    "`softplus`. To study a mixer that does not, give its class `is_monotonic = False`.",
)
BROKEN_MEMORY = Code(
    "S708",
    "a recurrent state cannot be learnt",
    "A module with `memory` must compute its outputs from the `memory` that it gets, and return a "
    "next `memory` that depends on its inputs. Neither may be detached, since the learner "
    "backpropagates through time and itself cuts the gradient at the start of a slice.",
)

# Signs that a run is not learning
ZERO_REWARDS = Code(
    "S801",
    "every reward is zero",
    "A group has had no reward but 0 in a quarter of the run, so there is nothing to learn from. "
    "Either the env pays under other agents' names, or exploration never finds the reward.",
    "warning",
)
REWARD_SCALE = Code(
    "S802",
    "the rewards are badly scaled",
    "The root mean square of the rewards that are not zero is above 100 or below 0.001, after any "
    "transform. Networks start with outputs near 1, and Adam moves each weight by about the "
    "learning rate, so such values are fitted slowly. Normalised ones cause no warning.",
    "warning",
)
CONSTANT_OBSERVATION = Code(
    "S803",
    "an observation never changes",
    "An observation or the state has been the same at every step, in every env and every episode. "
    "A common cause is an env that builds its observation once, and never updates it.",
    "warning",
)
COLLAPSED = Code(
    "S804",
    "the policy has stopped exploring before it has learnt",
    "In the first half of the run, the entropy of a discrete policy has stayed below 2% of its "
    "first value for three iterations, and the return has hardly risen or has fallen back.",
    "warning",
)
VALUES_DIVERGE = Code(
    "S805",
    "the learnt values diverge",
    "The mean Q-value or value target is more than twice what the largest reward could add up to "
    "if it were paid at every step. Bootstrapping is then amplifying its own errors.",
    "warning",
)
LARGE_UPDATES = Code(
    "S806",
    "the updates are too large",
    "One of the first iterations has moved the weights by several times their own size. That "
    "saturates or kills most units, and a network seldom recovers from it.",
    "warning",
)
STALE_GRAPH = Code(
    "S807",
    "a compiled graph has stopped agreeing with eager",
    "A run compares its graphs with eager from time to time. One that had agreed now differs five "
    "times in a row. Usually your code reads a changing value in a way that the run cannot see, "
    "such as through a C extension. Calls since the last comparison may have used an old value.",
    "warning",
)
HEALTH_CODES = tuple(
    code.id
    for code in (
        ZERO_REWARDS,
        REWARD_SCALE,
        CONSTANT_OBSERVATION,
        COLLAPSED,
        VALUES_DIVERGE,
        LARGE_UPDATES,
    )
)
"""The warnings that a run records in `outcome.json`, and that `ignore_warnings` may name."""
