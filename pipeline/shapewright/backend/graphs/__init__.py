"""Traces a function of tensors into a graph, compiles it, and replays it while that is safe."""
