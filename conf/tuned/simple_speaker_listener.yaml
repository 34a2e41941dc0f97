algorithms:
  ippo:
    # The goal's colours differ little, and the speaker tells them apart sooner once normalised.
    transforms:
      - {type: normalize}
    algorithm:
      lr: 5e-3
      anneal_lr: true
      epochs: 2
      gamma: 0.95
      entropy_coeff: 0.002
      normalize_values: true
      groups:
        # The speaker's critic cannot see the listener, so a short horizon keeps down the noise in
        # its advantages. Its entropy keeps all three words in use while the listener learns them.
        speakers: {gamma: 0.9, gae_lambda: 0.6, entropy_coeff: 0.012, entropy_schedule: linear}
        listeners: {epochs: 4}
    model: {layer_norm: hidden}
    collector: {num_envs: 256, frames_per_batch: 6400, total_frames: 4800000}
    buffer:
      batch_size: ${collector.frames_per_batch}
    checkpoint: {every: 480000}
  mappo: simple_speaker_listener_ippo
  happo: simple_speaker_listener_ippo
