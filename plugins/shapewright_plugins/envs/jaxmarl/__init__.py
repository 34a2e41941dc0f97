"""The adapter for JaxMARL's functional envs."""
