algorithms:
  ippo:
    algorithm:
      share_trunk: true
      critic_coeff: 0.25
      lr: 1.5e-3
      anneal_lr: true
      epochs: 2
      # A missed zombie ends the episode over a hundred steps after it could have been shot.
      gamma: 0.998
      gae_lambda: 0.88
      normalize_values: true
      # With much less entropy or a higher learning rate, the policy can collapse early.
      entropy_coeff: 0.008
      entropy_schedule: linear
    model: {hidden: [128, 64]}
    collector: {total_frames: 2048000}
    checkpoint: {every: 262144}
  mappo:
    defaults: [kaz_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: kaz_mappo
