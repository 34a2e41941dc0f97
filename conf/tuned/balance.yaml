algorithms:
  ippo:
    algorithm: {lr: 1e-3, entropy_coeff: 0}
    collector: {num_envs: 120, frames_per_batch: 6000, total_frames: 180000}
  mappo: balance_ippo
  happo: balance_mappo
