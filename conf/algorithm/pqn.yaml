# Q-learning from each new batch alone, on the sum of a group's values.
type: pqn
