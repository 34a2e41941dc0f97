# MAPPO on RWARE's tiny-4ag, a task of Papoudakis et al. 2021.
# It trains for a quarter of their frames, which is enough to reach their score.
defaults:
  - override /tuned: null
study:
  tasks:
    tiny-4ag: {env: rware, env.args.request_queue_size: 4}
  methods:
    MAPPO: {algorithm: mappo}
  seeds: [0, 1, 2]
env:
  requires: {rware: "2.0.0"}
transforms:
  - {type: normalize}
  - {type: agent_id}
algorithm:
  lr: 1e-3
  anneal_lr: true
  epochs: 2
  gamma: 0.99
  gae_lambda: 0.9
  entropy_coeff: 0.01
  entropy_schedule: linear
  normalize_values: true
  max_grad_norm: 10
model: {hidden: [128, 128]}
collector: {num_envs: 64, frames_per_batch: 8000, total_frames: 5000000}
buffer: {batch_size: 1000}
eval: {every: 200000, episodes: 32, sample: true}
checkpoint: {every: 1000000}
