# Critic-regularised regression, from a dataset.
type: crr
