# @package _global_
# VMAS: agents lift a package on a beam to a goal. Needs `pip install vmas`.
agents: {agents: 3}

env:
  library: vmas
  id: balance
  args:
    n_agents: ${agents.agents}
    max_steps: 100
  shape_free_args: [max_steps, package_mass, random_package_pos_on_line]

specs:
  agents:
    observation: {kind: continuous, shape: [{feature: 16}]}
    action: {kind: continuous, shape: [{force: 2}], low: -1, high: 1}
