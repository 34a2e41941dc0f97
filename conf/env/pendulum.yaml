# @package _global_
# Gymnasium: swing a pendulum up, and hold it there.
agents: {agent: 1}

env:
  library: gymnasium
  id: Pendulum-v1
  shape_free_args: [g, max_episode_steps, render_mode]

specs:
  agent:
    observation: {kind: continuous, shape: [{feature: 3}]}
    action: {kind: continuous, shape: [{torque: 1}], low: -2, high: 2}
