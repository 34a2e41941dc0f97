algorithms:
  ippo:
    transforms:
      - {type: normalize}
    algorithm: {lr: 2e-3, anneal_lr: true, gamma: 0.95, gae_lambda: 0.8, normalize_values: true}
    model: {hidden: [128, 128]}
    collector: {total_frames: 409600}
    eval: {episodes: 100}
  mappo: lbf_ippo
  happo: lbf_mappo
