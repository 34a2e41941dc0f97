"""Mixers, which turn the values of a group's agents into one value for the team."""
