algorithms:
  ippo:
    algorithm: {lr: 1e-3, anneal_lr: true, epochs: 2, share_trunk: true, normalize_values: true}
    model: {hidden: [256, 128]}
    collector: {num_envs: 128, frames_per_batch: 4096, total_frames: 1024000}
    buffer: {batch_size: 1024}
    eval: {episodes: 256}
  mappo:
    defaults: [hanabi_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: hanabi_mappo
