# @package _global_
# Gymnasium: keep a pole upright for 500 steps.
agents: {agent: 1}

env:
  library: gymnasium
  id: CartPole-v1
  shape_free_args: [max_episode_steps, sutton_barto_reward, render_mode]

specs:
  agent:
    observation: {kind: continuous, shape: [{feature: 4}]}
    action: {kind: categorical, n: 2}
