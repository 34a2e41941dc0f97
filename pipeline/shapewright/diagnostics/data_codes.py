"""Diagnostic codes for datasets, kept here so that `explain CODE` does not import numpy."""

from shapewright.diagnostics.record import Code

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
