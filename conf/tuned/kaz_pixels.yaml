algorithms:
  ippo:
    algorithm:
      share_trunk: true
      critic_coeff: 0.25
      lr: 1e-3
      anneal_lr: true
      epochs: 2
      gae_lambda: 0.9
  mappo:
    defaults: [kaz_pixels_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: kaz_pixels_mappo
