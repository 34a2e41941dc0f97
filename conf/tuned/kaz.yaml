algorithms:
  ippo:
    algorithm: {share_trunk: true, lr: 2e-3, anneal_lr: true, epochs: 1}
    collector: {total_frames: 2457600}
    checkpoint: {every: 262144}
  mappo: kaz_ippo
