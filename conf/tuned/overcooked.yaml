algorithms:
  ippo:
    # JaxMARL's settings, in a shorter run.
    algorithm: {lr: 1e-3, anneal_lr: true, value_clip: 0.2, critic_coeff: 0.25}
    model: {activation: tanh}
    buffer: {batch_size: 512}
    collector: {total_frames: 2048000}
  mappo: overcooked_ippo
  happo: overcooked_mappo
