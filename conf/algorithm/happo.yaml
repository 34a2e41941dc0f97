# MAPPO for heterogeneous agents: each has its own networks, and they are updated one by one.
type: ppo
critic: centralised
share_parameters: false
sequential: true
