algorithms:
  ippo:
    algorithm:
      lr: 2e-3
      anneal_lr: true
      epochs: 2
      gamma: 0.7
      gae_lambda: 0.7
      entropy_coeff: 0.1
      entropy_schedule: linear
      share_trunk: true
    model: {hidden: [64]}
    collector: {total_frames: 614400}
    self_play: {pool: 16, every: 40000}
    eval: {episodes: 200}
  mappo:
    defaults: [connect_four_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: connect_four_mappo
