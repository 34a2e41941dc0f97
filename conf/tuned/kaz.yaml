algorithms:
  ippo:
    algorithm:
      share_trunk: true
      critic_coeff: 0.25
      lr: 3e-3
      anneal_lr: true
      epochs: 2
      gamma: 0.995
      gae_lambda: 0.85
      entropy_coeff: 0.003
    collector: {total_frames: 1433600}
    checkpoint: {every: 262144}
  mappo:
    defaults: [kaz_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: kaz_mappo
