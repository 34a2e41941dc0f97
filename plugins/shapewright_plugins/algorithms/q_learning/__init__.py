"""Q-learning: IQL, VDN and QMIX."""
