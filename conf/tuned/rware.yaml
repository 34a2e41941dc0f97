algorithms:
  ippo:
    transforms:
      - {type: normalize}
    algorithm:
      lr: 1e-3
      epochs: 2
      gamma: 0.98
      gae_lambda: 0.9
      entropy_coeff: 0.005
      normalize_values: true
    buffer: {batch_size: 500}
    model: {hidden: [128, 64]}
    collector: {frames_per_batch: 4000, total_frames: 600000}
    eval: {sample: true}
  mappo: rware_ippo
  happo: rware_mappo
