"""The adapter for PettingZoo envs."""
