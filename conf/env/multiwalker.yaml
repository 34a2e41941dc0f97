# @package _global_
# SISL: bipeds carry a package together. Needs `pip install 'pettingzoo[sisl]'`.
agents: {walkers: 3}

env:
  library: pettingzoo
  id: sisl/multiwalker-v10
  args:
    n_walkers: ${agents.walkers}
  shape_free_args: [position_noise, angle_noise, forward_reward, terminate_reward, fall_reward,
                    shared_reward, terminate_on_fall, remove_on_fall, terrain_length, max_cycles,
                    render_mode]

dims:
  feature: 31

specs:
  walkers:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: continuous, shape: [{joint: 4}], low: -1, high: 1}
  # No state: the env's `state()` raises once a walker has fallen.
