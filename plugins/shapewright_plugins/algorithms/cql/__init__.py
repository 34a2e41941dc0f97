"""Conservative Q-learning (Kumar et al. 2020)."""
