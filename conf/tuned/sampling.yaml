algorithms:
  ippo:
    algorithm: {lr: 3e-3, anneal_lr: true, epochs: 3, entropy_coeff: 0, gamma: 0.9, gae_lambda: 0.8}
    collector: {num_envs: 120, frames_per_batch: 2400, total_frames: 180000}
  mappo: sampling_ippo
  happo: sampling_mappo
