"""One adapter for each env library."""
