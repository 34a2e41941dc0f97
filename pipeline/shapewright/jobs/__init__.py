"""Checking, running, resuming and sweeping, for `api` and the command line alike."""
