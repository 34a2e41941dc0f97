# @package _global_
# MaMuJoCo: each agent moves one leg of the half cheetah. `probe` declares the other robots.
# Needs `pip install gymnasium-robotics`.
agents: {agents: 2}

env:
  library: pettingzoo
  target: gymnasium_robotics.mamujoco_v1.parallel_env
  args: {scenario: HalfCheetah, agent_conf: 2x3}
  shape_free_args: [render_mode]

specs:
  agents:
    observation: {kind: continuous, shape: [{feature: 12}], dtype: float64}
    action: {kind: continuous, shape: [{joint: 3}], low: -1, high: 1}
  state: {kind: continuous, shape: [{feature: 17}], dtype: float64}

transforms:
  - {type: cast, dtype: float32}
