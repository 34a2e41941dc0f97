"""Datasets in the JSON format of RLlib."""
