"""The parts that the off-policy and offline algorithms share."""
