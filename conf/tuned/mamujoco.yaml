algorithms:
  ippo:
    transforms:
      - {type: cast, dtype: float32}
      - {type: normalize}
    algorithm:
      lr: 1e-3
      anneal_lr: true
      entropy_coeff: 0
      gamma: 0.97
      gae_lambda: 0.9
      normalize_values: true
      share_parameters: false
    collector: {total_frames: 307200}
  mappo: mamujoco_ippo
  happo: mamujoco_mappo
