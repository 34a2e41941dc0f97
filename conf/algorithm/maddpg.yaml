# DDPG, with a critic that also sees the state and the group's other actions.
type: ddpg
critic: centralised
