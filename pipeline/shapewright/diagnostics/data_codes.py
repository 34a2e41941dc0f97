"""Codes for datasets. They live here so that `explain CODE` needs no numpy."""

from shapewright.diagnostics.record import Code

UNREADABLE_DATA = Code(
    "S601",
    "a dataset cannot be read",
    "`dataset.path` names a file, a folder or a glob, and every file of it must be whole. A packed "
    "column may name only numpy's array constructors, and nothing that it names is ever called.",
)
DATA_DIFFERS = Code(
    "S602",
    "a dataset's values are not what the specs declare",
    "A column is converted where that loses nothing and can mean only one thing: between indices "
    "and one-hots, with or without a last axis of size 1, flattened or not. Anything else is "
    "refused, and no row is dropped. `check` reads the head of the data, and a run all of it. "
    "Data is also refused where its meaning is in doubt: for an unread column that looks like an "
    "episode flag, or for continuous actions that may or may not be normalised.",
)
ROWS_DIFFER = Code(
    "S603",
    "a dataset's rows do not make the declared teams",
    "Each policy of the data belongs to the group of its name, or to the one that "
    "`dataset.policies` gives it. Several agents' rows are joined by `eps_id` and `t`, and a group "
    "has as many values of `agent_id`, or else of `agent_index`, as it has agents. The rows of one "
    "step have the same state. Turn-based rows with no `acting` need a `t` that orders the moves. "
    "In consecutive steps, a row's `new_obs` is the `obs` of its agent's next row.",
)
UNVERIFIED = Code(
    "S604",
    "something about a dataset is not known",
    "Without numpy, or the package that its format needs, `check` cannot look at the data. The "
    "head of the data may not show which units its continuous actions are in. A folder's files of "
    "other suffixes may or may not be data. Rows whose `new_obs` is never the next row's `obs` "
    "may have been shuffled. Where an agent has no rows, it may be waiting for its turn, may not "
    "have joined, or may not exist.",
    "warning",
)
