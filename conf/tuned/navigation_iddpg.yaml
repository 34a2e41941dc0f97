# @package _global_
algorithm: {gamma: 0.9, updates: 100, lr: 2e-3, tau: 0.02}
collector: {num_envs: 60, frames_per_batch: 3000, total_frames: 60000}
buffer: {n_step: 3}
