"""Studies: every method on every task, tuned on some seeds and reported on others."""
