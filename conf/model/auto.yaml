# Picks an encoder for each input from the names of its axes.
type: auto
