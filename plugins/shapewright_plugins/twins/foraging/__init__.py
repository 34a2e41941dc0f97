"""The twin of Level-Based Foraging."""
