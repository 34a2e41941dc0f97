"""Critic-regularised regression (Wang et al. 2020)."""
