# PPO, with a critic that also sees the global state, or else every agent's observation.
type: ppo
critic: centralised
