# @package _global_
# `simple_speaker_listener` as one group, padded to the listener's sizes. Needs `pip install mpe2`.
agents: {agents: 2}

env:
  library: pettingzoo
  id: mpe/simple_speaker_listener-v4
  shape_free_args: [max_cycles, render_mode]
  compiled: false  # the twin does not pad

specs:
  agents:
    observation: {kind: continuous, shape: [{feature: 11}], agent_sizes: [3, 11]}
    action: {kind: categorical, n: 5, agent_sizes: [3, 5]}
  state: {kind: continuous, shape: [{feature: 14}]}
