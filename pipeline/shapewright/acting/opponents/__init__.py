"""Policies that play but do not learn: random, scripted and frozen ones."""
