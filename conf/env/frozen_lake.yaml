# @package _global_
# Gymnasium: cross slippery ice. The observation is the index of a cell.
agents: {agent: 1}

env:
  library: gymnasium
  id: FrozenLake-v1
  args:
    map_name: 4x4
  shape_free_args: [is_slippery, success_rate, max_episode_steps, render_mode]

dims:
  cell: {by: map_name, sizes: {4x4: 16, 8x8: 64}}

specs:
  agent:
    observation: {kind: categorical, n: cell}
    action: {kind: categorical, n: 4}
