# Q-learning on a monotonic mix of a group's values, which depends on the state.
type: q_learning
mixer: qmix
