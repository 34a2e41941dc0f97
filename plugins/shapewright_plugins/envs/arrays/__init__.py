"""The adapter for a user's env that steps a whole batch at once."""
