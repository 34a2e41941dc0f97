"""Proximal policy optimisation: IPPO, MAPPO and HAPPO."""
