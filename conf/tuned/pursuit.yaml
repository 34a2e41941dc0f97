algorithms:
  ippo:
    algorithm: {lr: 2e-3, gamma: 0.9}
    collector: {total_frames: 24576}
  mappo: pursuit_ippo
  happo: pursuit_mappo
