"""The adapter for envs with PyMARL's interface, such as SMAC."""
