"""The twins of three MPE scenarios."""
