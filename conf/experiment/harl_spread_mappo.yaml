# @package _global_
# MAPPO on `simple_spread`, with the settings of HARL (Zhong et al. 2024).
defaults:
  - override /env: simple_spread
  - override /algorithm: mappo
  - override /tuned: null
algorithm:
  lr: 5e-4
  epochs: 5
  gamma: 0.99
  gae_lambda: 0.95
  clip_epsilon: 0.2
  entropy_coeff: 0.01
  max_grad_norm: 10
  normalize_values: true
  huber_delta: 10
  value_clip: 0.2
model: {hidden: [128, 128], activation: relu, layer_norm: both}
collector: {num_envs: 20, frames_per_batch: 4000, total_frames: 10000000}
buffer: {batch_size: 4000}
eval: {every: 500000, episodes: 200, sample: false}
checkpoint: {every: 500000}
