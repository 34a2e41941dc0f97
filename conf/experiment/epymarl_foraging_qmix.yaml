# @package _global_
# QMIX on Foraging-2s-8x8-2p-2f-coop, with the settings of Papoudakis et al. 2021.
defaults:
  - override /env: lbf
  - override /algorithm: qmix
  - override /model: gru
  - override /tuned: null
env:
  args: {sight: 2, force_coop: true}
  # As in EPyMARL, the last step has no future. Bootstrapping there lets Q-values overshoot for long.
  time_limit: null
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
