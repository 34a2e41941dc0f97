# Behaviour cloning, from a dataset.
type: bc
