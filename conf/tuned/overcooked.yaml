algorithms:
  ippo:
    # The settings of the study `published/overcooked`. Smaller batches stall on `asymm_advantages`.
    algorithm: {lr: 5e-4, anneal_lr: true, value_clip: 0.2, critic_coeff: 0.25}
    model: {activation: relu}
    buffer: {batch_size: 1024}
    collector: {num_envs: 64, frames_per_batch: 16384, total_frames: 4997120}
  mappo: overcooked_ippo
  happo: overcooked_mappo
