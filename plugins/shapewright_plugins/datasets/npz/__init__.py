"""Datasets in NumPy archives."""
