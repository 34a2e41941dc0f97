"""The adapter for VMAS scenarios."""
