"""What improves a policy: the learner, its minibatches, the optimiser step and offline data."""
