algorithms:
  ippo:
    algorithm: {lr: 1e-3, anneal_lr: true, epochs: 2, gamma: 1, entropy_coeff: 0.2, normalize_values: true}
    collector: {total_frames: 204800}
    self_play: {pool: 16, every: 20000}
    eval: {episodes: 1000}
  mappo: openspiel_ippo
  happo: openspiel_mappo
