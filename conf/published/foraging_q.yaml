# Q-learning on Foraging-8x8-2p-2f-coop, with the settings of Papoudakis et al. 2021.
defaults:
  - override /tuned: null
study:
  tasks:
    8x8-2p-2f-coop:
      env: lbf_2021
      agents.agents: 2
      env.args: {field_size: [8, 8], max_num_food: 2, force_coop: true}
  methods:
    QMIX: {algorithm: qmix, model: gru}
    QMIX with TD(λ): {algorithm: qmix, model: gru, algorithm.td_lambda: 0.4}
    QPLEX: {algorithm: qplex, model: gru}
  seeds: [0, 1, 2]
env:
  requires: {lbforaging: "2.0.0"}
transforms:
  - {type: agent_id}
algorithm:
  lr: 3e-4
  gamma: 0.99
  tau: 0.01
  normalize_rewards: true
  exploring: 0.1
  updates: 20
model: {hidden: [64], units: 64}
collector: {num_envs: 20, frames_per_batch: 1000, total_frames: 2000000}
# 5,000 episodes, and samples of 32.
buffer: {capacity: 250000, sampler: episode, slice_len: 50, batch_size: 1600}
eval: {every: 50000, episodes: 100, sample: false}
checkpoint: {every: 250000}
