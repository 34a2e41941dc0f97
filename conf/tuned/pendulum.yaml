algorithms:
  ippo:
    algorithm: {lr: 2e-3, gamma: 0.9, epochs: 8, entropy_coeff: 0}
  mappo: pendulum_ippo
  happo: pendulum_mappo
