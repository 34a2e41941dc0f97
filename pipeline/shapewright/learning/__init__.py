"""Training: learners, networks, the optimiser, the replay buffer, offline data and the trainer."""
