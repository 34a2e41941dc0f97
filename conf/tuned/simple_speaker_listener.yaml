algorithms:
  ippo:
    # The goal's colours differ little, and the speaker tells them apart sooner once normalised.
    transforms:
      - {type: normalize}
    # The speaker's critic cannot see the listener, so its advantages are mostly noise. That takes
    # many frames and large samples. An entropy bonus holds the speaker at two words, one of them
    # with a synonym, so the bonus falls to 0 while the learning rate stays high.
    algorithm:
      lr: 8e-3
      epochs: 1
      gamma: 0.9
      entropy_coeff: 0.0025
      entropy_schedule: linear
    model: {hidden: [32, 32]}
    collector: {num_envs: 512, frames_per_batch: 12800, total_frames: 10240000}
    buffer:
      batch_size: ${collector.frames_per_batch}
    eval: {episodes: 200}
    checkpoint: {every: 1280000}
  mappo:
    transforms:
      - {type: normalize}
    algorithm: {lr: 3e-3, anneal_lr: true, epochs: 2, gamma: 0.9, gae_lambda: 0.8}
    collector: {total_frames: 409600}
  happo: simple_speaker_listener_mappo
