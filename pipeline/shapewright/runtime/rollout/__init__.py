"""Policies acting in envs: collection, episode statistics, evaluation and recording."""
