algorithms:
  ippo:
    algorithm: {lr: 3e-3, anneal_lr: true, epochs: 2, gamma: 0.9, gae_lambda: 0.8}
    collector: {total_frames: 409600}
  mappo: simple_tag_ippo
  happo: simple_tag_mappo
