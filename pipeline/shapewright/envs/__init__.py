"""Runs a batch of envs of any library as one `VectorEnv`, and validates every step."""
