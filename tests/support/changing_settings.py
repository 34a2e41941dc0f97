"""A module of settings, which a learner in `changing_code` imports inside its loss."""

WEIGHT = 1.0
