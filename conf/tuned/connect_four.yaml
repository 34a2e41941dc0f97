algorithms:
  ippo:
    algorithm: {lr: 1e-3}
  mappo: connect_four_ippo
  happo: connect_four_mappo
