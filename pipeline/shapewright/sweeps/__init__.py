"""Sweeps: many runs, launched through Hydra."""
