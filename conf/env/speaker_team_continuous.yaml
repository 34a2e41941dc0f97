# @package _global_
# `speaker_team`, where the speaker sends 3 numbers and the listener sets 5 forces.
defaults:
  - speaker_team
  - _self_

env:
  args:
    continuous_actions: true

specs:
  agents:
    action: {kind: continuous, shape: [{number: 5}], low: 0, high: 1, agent_sizes: [3, 5]}
