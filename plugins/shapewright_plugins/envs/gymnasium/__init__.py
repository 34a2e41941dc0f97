"""The adapter for Gymnasium envs."""
