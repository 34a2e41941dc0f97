algorithms:
  ippo:
    algorithm: {lr: 2e-3, anneal_lr: true, epochs: 2, normalize_values: true}
    model: {hidden: [128, 64]}
    # With 192 steps for each env, most battles end in the batch in which a unit dies.
    collector: {num_envs: 32, frames_per_batch: 6144, total_frames: 1013760}
    buffer: {batch_size: 512}
    eval: {episodes: 256}
  mappo: smax_ippo
  happo: smax_mappo
