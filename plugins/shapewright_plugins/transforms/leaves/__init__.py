"""Transforms that add or join an observation's leaves, the tensors of a Dict observation."""
