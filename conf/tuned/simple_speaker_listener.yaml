algorithms:
  ippo:
    # The goal's colours differ little, and the speaker tells them apart sooner once normalised.
    transforms:
      - {type: normalize}
    # The speaker's critic cannot see the listener, so its advantages are mostly noise. That takes
    # more frames and larger samples, and the default entropy bonus would drown what is left.
    algorithm:
      lr: 5e-3
      anneal_lr: true
      epochs: 2
      gamma: 0.8
      gae_lambda: 0.95
      entropy_coeff: 0.002
    collector: {total_frames: 1843200}
    buffer:
      batch_size: ${collector.frames_per_batch}
    checkpoint: {every: 262144}
  mappo:
    defaults: [simple_speaker_listener_ippo, _self_]
    algorithm: {lr: 3e-3, gamma: 0.9, gae_lambda: 0.8, entropy_coeff: 0.01}
    collector: {total_frames: 409600}
    buffer: {batch_size: null}
    checkpoint: {every: 32768}
  happo: simple_speaker_listener_mappo
