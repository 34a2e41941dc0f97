# @package _global_
# IPPO on Overcooked, with the settings of JaxMARL's convolutional baseline, but with an MLP.
defaults:
  - override /env: overcooked
  - override /algorithm: ippo
  - override /tuned: null
env:
  shaping: {shaped_reward: {until: 2500000}}
  time_limit: null  # as in JaxMARL, the last step has no future. The cooks see when it is near
algorithm:
  lr: 5e-4
  anneal_lr: true
  epochs: 4
  gamma: 0.99
  gae_lambda: 0.95
  clip_epsilon: 0.2
  value_clip: 0.2
  entropy_coeff: 0.01
  critic_coeff: 0.25  # JaxMARL's 0.5, since it halves the squared error
  max_grad_norm: 0.5
model: {hidden: [64, 64], activation: relu}
collector: {num_envs: 64, frames_per_batch: 16384, total_frames: 4997120}
buffer: {batch_size: 1024}
eval: {every: 262144, episodes: 32, sample: true}
checkpoint: {every: 524288}
