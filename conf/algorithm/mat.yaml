# The Multi-Agent Transformer: PPO on one network that chooses a team's actions in turn.
type: mat
