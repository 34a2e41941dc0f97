# MAPPO on Level-Based Foraging, in the tasks of Papoudakis et al. 2021.
# It trains for a quarter of their frames, which is enough to reach their scores.
defaults:
  - override /tuned: null
study:
  tasks:
    8x8-2p-2f-coop:
      env: lbf_2021
      agents.agents: 2
      env.args: {field_size: [8, 8], max_num_food: 2, force_coop: true}
    10x10-3p-3f:
      env: lbf_2021
      agents.agents: 3
      env.args: {field_size: [10, 10], max_num_food: 3}
    15x15-4p-3f:
      env: lbf_2021
      agents.agents: 4
      env.args: {field_size: [15, 15], max_num_food: 3}
  methods:
    MAPPO: {algorithm: mappo}
  seeds: [0, 1, 2]
env:
  requires: {lbforaging: "2.0.0"}
transforms:
  - {type: normalize}
  - {type: agent_id}
  - {type: team_reward}
algorithm:
  lr: 1e-3
  anneal_lr: true
  epochs: 2
  gamma: 0.97
  gae_lambda: 0.8
  entropy_coeff: 0.01
  entropy_schedule: linear
  normalize_values: true
  max_grad_norm: 10
model: {hidden: [128, 128]}
collector: {num_envs: 100, frames_per_batch: 5000, total_frames: 5000000}
buffer: {batch_size: 500}
eval: {every: 125000, episodes: 100, sample: true}
checkpoint: {every: 1000000}
