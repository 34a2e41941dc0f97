"""Policies acting in envs: transforms, the actor, opponents, rollouts, evaluation and export."""
