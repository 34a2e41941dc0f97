"""Matches between trained policies, scripts and random play."""
