# MAPPO for unlike agents: each has networks of its own, and they are updated one by one.
type: ppo
critic: centralised
share_parameters: false
sequential: true
