"""The vector env as a TorchRL env, its transforms, and TorchRL's specs."""
