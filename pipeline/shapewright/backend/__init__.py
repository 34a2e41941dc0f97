"""Torch-level services that the other layers share: devices, processes, seeds and checkpoints."""
