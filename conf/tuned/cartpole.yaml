algorithms:
  ippo:
    algorithm: {lr: 2e-3, gamma: 0.98}
  mappo: cartpole_ippo
  happo: cartpole_mappo
