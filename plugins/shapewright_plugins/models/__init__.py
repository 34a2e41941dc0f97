"""Models: from the specs that a network reads to its layers."""
