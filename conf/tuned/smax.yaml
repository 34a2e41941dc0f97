algorithms:
  ippo:
    algorithm: {lr: 2e-3, anneal_lr: true, epochs: 2, normalize_values: true}
    model: {hidden: [128, 64]}
    collector: {num_envs: 64, frames_per_batch: 4096, total_frames: 1024000}
    buffer: {batch_size: 512}
    eval: {episodes: 256}
  mappo: smax_ippo
  happo: smax_mappo
