# DDPG, with a critic that also sees the state and all other agents' actions.
type: ddpg
critic: centralised
