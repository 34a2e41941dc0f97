"""Codes for what the trial of a network, and the first use of a loss, can find."""

from shapewright.diagnostics.record import Code

WRONG_OUTPUT = Code(
    "S701",
    "a network fails, or returns the wrong shape",
    "`check --build` and the start of a run try each network on random inputs: on a batch whose "
    "size no other axis has, and on one row. It must return one float32 tensor, `[batch, outputs]` "
    "or for a team `[batch, agent, outputs]`, with finite gradients.",
)
MIXES_ROWS = Code(
    "S702",
    "one row of a batch changes another's output",
    "The rows of a batch are unrelated steps, and differ between acting and learning. A network "
    "that attends, normalises or averages along axis 0, or keeps a state between calls, trains "
    "without an error and learns something that it cannot do in play.",
)
DEAD_INFLUENCE = Code(
    "S703",
    "a dead agent changes a living one's output",
    "A dead agent's rows are padding. A module with `scope: team` must leave them out of every "
    "sum, mean, max and softmax over agents, by its keyword `alive`.",
)
NOT_TRAINED = Code(
    "S704",
    "a weight is not trained, or not saved",
    "A parameter that the outputs do not depend on gets no gradient, which is a warning. It is an "
    "error if none gets one, or if the outputs rest on something that no optimiser or no "
    "checkpoint would have, such as a layer in a plain list or a random tensor that is no buffer. "
    "A run also stops if a learner's loss reaches a weight that no optimiser trains.",
    "warning",
)
UNSTEADY = Code(
    "S705",
    "a network is random, or learns otherwise than it acts",
    "A network that is random as it acts cannot be evaluated reproducibly or exported. As PPO's "
    "policy it is an error, since the probability ratio would differ from 1 before any update. "
    "For the same reason PPO updates its policy in evaluation mode, where dropout has no effect. "
    "With any algorithm, batch statistics should leave out dead agents.",
    "warning",
)
WRONG_LOSS = Code(
    "S706",
    "a loss has the wrong shape, or no gradient",
    "A learner's `losses` returns tensors of one number by name, none that of an episode's metric. "
    "Those called `loss_*` are minimised. A mean over the living needs one "
    "term for each weight, since torch would broadcast any other shape without an error.",
)
