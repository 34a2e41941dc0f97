# PPO, with a critic that sees what its agent sees.
type: ppo
critic: independent
