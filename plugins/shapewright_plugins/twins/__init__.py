"""Twins: Numba reimplementations of library envs, which match the originals step for step."""
