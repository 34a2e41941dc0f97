# @package _global_
# QMIX on `simple_spread`, with the settings of Papoudakis et al. 2021.
defaults:
  - override /env: simple_spread
  - override /algorithm: qmix
  - override /tuned: null
transforms:
  - {type: agent_id}
algorithm:
  lr: 5e-4
  # Theirs is 0.99, but ends every value at step 25, where ours are bootstrapped.
  gamma: 0.9
  tau: 0.01
  normalize_rewards: true
  exploring: 0.2
  updates: 40
model: {hidden: [128, 128]}
collector: {num_envs: 40, frames_per_batch: 1000, total_frames: 1000000}
# 5,000 episodes, and samples of 32.
buffer: {capacity: 125000, sampler: episode, slice_len: 25, batch_size: 800}
eval: {every: 50000, episodes: 100, sample: false}
checkpoint: {every: 250000}
