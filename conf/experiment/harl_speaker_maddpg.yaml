# @package _global_
# MADDPG on continuous `simple_speaker_listener`, with the settings of HARL (Zhong et al. 2024).
defaults:
  - override /env: simple_speaker_listener
  - override /algorithm: maddpg
  - override /tuned: null
env:
  args: {continuous_actions: true}
specs:
  speakers:
    action: {kind: continuous, shape: [{word: 3}], low: 0, high: 1}
  listeners:
    action: {kind: continuous, shape: [{force: 5}], low: 0, high: 1}
algorithm:
  lr: 5e-4
  critic_lr: 1e-3
  gamma: 0.99
  tau: 0.005
  noise: 0.1
  warmup_frames: 10000
  updates: 50
model: {hidden: [128, 128], activation: relu}
collector: {num_envs: 20, frames_per_batch: 1000, total_frames: 300000}
buffer: {capacity: 300000, batch_size: 1000}
eval: {every: 50000, episodes: 2000, sample: false}
checkpoint: {every: 100000}
