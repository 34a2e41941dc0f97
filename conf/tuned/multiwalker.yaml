algorithms:
  ippo:
    algorithm: {lr: 1e-3, entropy_coeff: 0}
  mappo: multiwalker_ippo
  happo: multiwalker_mappo
