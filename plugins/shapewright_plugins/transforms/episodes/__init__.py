"""Transforms that follow an episode from step to step."""
