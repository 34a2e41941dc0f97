algorithms:
  ippo:
    algorithm:
      share_trunk: true
      critic_coeff: 0.25
      lr: 1.5e-3
      anneal_lr: true
      epochs: 2
      gae_lambda: 0.9
      # With less entropy, an archer settles on shooting blindly before it has learnt to aim.
      entropy_coeff: 0.03
      entropy_schedule: linear
      normalize_values: true
    model: {channels: [16, 16]}
    collector: {total_frames: 819200}
    eval: {episodes: 48}
    checkpoint: {every: 131072}
  mappo:
    defaults: [kaz_pixels_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: kaz_pixels_mappo
