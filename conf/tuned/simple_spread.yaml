algorithms:
  ippo:
    algorithm: {lr: 3e-3, anneal_lr: true, gamma: 0.9, gae_lambda: 0.8}
    collector: {total_frames: 614400}
  mappo: simple_spread_ippo
  happo: simple_spread_mappo
