# DDPG, with a critic that sees what its agent sees and does.
type: ddpg
critic: independent
