algorithms:
  ippo:
    algorithm:
      lr: 1e-3
      anneal_lr: true
      epochs: 1
      gamma: 0.95
      gae_lambda: 0.8
      entropy_coeff: 0.03
      share_trunk: true
    model: {hidden: [64]}
    # A frame has 128 agents' pictures.
    collector: {num_envs: 4, frames_per_batch: 128, total_frames: 12800}
    buffer: {batch_size: 8}
  mappo:
    defaults: [battle_ippo, _self_]
    algorithm: {share_trunk: false}
