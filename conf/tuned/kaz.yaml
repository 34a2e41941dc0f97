algorithms:
  ippo:
    algorithm:
      share_trunk: true
      critic_coeff: 0.25
      lr: 1.8e-3
      anneal_lr: true
      epochs: 2
      # A missed zombie ends the episode over a hundred steps after it could have been shot.
      gamma: 0.995
      gae_lambda: 0.9
      normalize_values: true
      # With much less entropy, the policy can collapse early.
      entropy_coeff: 0.009
      entropy_schedule: linear
    model: {hidden: [128, 64], layer_norm: hidden}
    collector: {num_envs: 64, total_frames: 2457600}
    checkpoint: {every: 262144}
  mappo:
    defaults: [kaz_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: kaz_mappo
