algorithms:
  ippo:
    # Much entropy, to the end, keeps every opening in play.
    algorithm: {lr: 2e-3, anneal_lr: true, epochs: 2, entropy_coeff: 0.35}
    model: {hidden: [128, 128]}
    collector: {total_frames: 614400}
    self_play: {pool: 16, every: 40000}
    eval: {episodes: 200}
  mappo: tictactoe_ippo
  happo: tictactoe_mappo
