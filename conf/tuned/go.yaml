algorithms:
  ippo:
    algorithm: {lr: 2e-3, anneal_lr: true, epochs: 2, gamma: 0.98, gae_lambda: 0.8, share_trunk: true}
    model: {hidden: [64]}
    collector: {total_frames: 409600}
    self_play: {pool: 16, every: 27000}
    eval: {episodes: 100}
  mappo:
    defaults: [go_ippo, _self_]
    algorithm: {share_trunk: false}
  happo: go_mappo
