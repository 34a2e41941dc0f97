# DDPG on a monotonic mix of a group's critics.
type: facmac
