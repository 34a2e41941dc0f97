# @package _global_
# MPE: agents cover as many landmarks, and avoid each other. Needs `pip install mpe2`.
agents: {agents: 3}

env:
  library: pettingzoo
  id: mpe/simple_spread-v4
  args:
    N: ${agents.agents}
  shape_free_args: [local_ratio, max_cycles, terminate_on_success, render_mode]

dims:
  feature: 6 * ${agents.agents}

specs:
  agents:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: categorical, n: 5}
  state:
    kind: continuous
    shape: [{feature: "${agents.agents} * feature"}]
