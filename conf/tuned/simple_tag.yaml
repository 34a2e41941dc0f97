algorithms:
  ippo:
    algorithm: {lr: 2e-3, gamma: 0.9}
  mappo: simple_tag_ippo
