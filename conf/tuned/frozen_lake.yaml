algorithms:
  ippo:
    algorithm: {lr: 2e-3}
  mappo: frozen_lake_ippo
  happo: frozen_lake_mappo
