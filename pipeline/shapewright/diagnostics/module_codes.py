"""Diagnostic codes for the start-up tests of a network and for the first call of a loss."""

from shapewright.diagnostics.record import Code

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
