"""Deep deterministic policy gradient: IDDPG and MADDPG."""
