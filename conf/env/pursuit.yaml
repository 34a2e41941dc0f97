# @package _global_
# SISL: pursuers surround evaders on a grid. Needs `pip install 'pettingzoo[sisl]'`.
agents: {pursuers: 8}

env:
  library: pettingzoo
  id: sisl/pursuit-v6
  args:
    n_pursuers: ${agents.pursuers}
    obs_range: 7
    x_size: 16
    y_size: 16
    max_cycles: 100
    shared_reward: false  # shared among eight, it says too little of what one has done
  shape_free_args: [n_evaders, n_catch, freeze_evaders, shared_reward, tag_reward, catch_reward,
                    urgency_reward, surround, constraint_window, max_cycles, render_mode]

dims:
  height: ${env.args.obs_range}
  width: ${env.args.obs_range}
  channel: 3  # walls, pursuers, evaders
  map_height: ${env.args.y_size}
  map_width: ${env.args.x_size}

specs:
  pursuers:
    observation: {kind: continuous, shape: [height, width, channel]}
    action: {kind: categorical, n: 5}
  state: {kind: continuous, shape: [{height: map_height}, {width: map_width}, channel]}
