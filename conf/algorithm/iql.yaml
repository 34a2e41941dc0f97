# Q-learning, each agent for itself.
type: q_learning
mixer: none
