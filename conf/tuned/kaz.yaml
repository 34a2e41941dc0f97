algorithms:
  ippo:
    algorithm: {lr: 2.5e-3, anneal_lr: true, epochs: 6, clip_epsilon: 0.3, gae_lambda: 0.98}
    collector: {total_frames: 163840}
  mappo: kaz_ippo
