# Q-learning on the sum of a group's values.
type: q_learning
mixer: vdn
