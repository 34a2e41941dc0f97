"""The adapter for TorchRL envs."""
