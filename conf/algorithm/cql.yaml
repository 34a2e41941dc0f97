# Conservative Q-learning, from a dataset.
type: cql
