"""Datasets of the Minari library."""
