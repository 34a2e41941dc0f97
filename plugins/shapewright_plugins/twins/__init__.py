"""Twins: simulators in Numba that give, step for step, what a library's env gives."""
