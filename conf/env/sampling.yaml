# @package _global_
# VMAS: agents sample a field of hidden Gaussians, each cell once. Needs `pip install vmas`.
agents: {agents: 3}

env:
  library: vmas
  id: sampling
  args:
    n_agents: ${agents.agents}
    max_steps: 100
  shape_free_args: [max_steps, shared_rew, n_gaussians, cov, lidar_range, spawn_same_pos]

specs:
  agents:
    observation: {kind: continuous, shape: [{feature: 24}]}
    action: {kind: continuous, shape: [{force: 2}], low: -1, high: 1}
