# Insists on a CNN: an observation must have `height` and `width` axes.
type: cnn
