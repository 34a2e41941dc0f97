# @package _global_
# `navigation`, where an agent pushes back, forth or not at all along each axis.
defaults:
  - navigation
  - _self_

env:
  args:
    continuous_actions: false

specs:
  agents:
    action: {kind: categorical, n: 9}
