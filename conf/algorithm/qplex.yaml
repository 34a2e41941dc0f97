# Q-learning with a mixer that weighs each agent's advantage by the state and the joint action.
type: q_learning
mixer: qplex
