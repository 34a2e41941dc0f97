algorithms:
  ippo:
    algorithm: {lr: 2e-3, anneal_lr: true, epochs: 2, entropy_coeff: 0.2, entropy_schedule: linear}
    model: {hidden: [128, 128]}
    collector: {total_frames: 614400}
    self_play: {pool: 16, every: 40000}
    eval: {episodes: 200}
  mappo: tictactoe_ippo
  happo: tictactoe_mappo
