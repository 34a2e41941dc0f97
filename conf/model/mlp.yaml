# Flattens every input, whatever its axes.
type: mlp
