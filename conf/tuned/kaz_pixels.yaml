algorithms:
  ippo:
    algorithm: {lr: 1e-3}
  mappo: kaz_pixels_ippo
