algorithms:
  ippo:
    # Lidar readings are small beside the other features, so normalising them matters most.
    transforms:
      - {type: normalize}
    algorithm: {lr: 3e-3, anneal_lr: true, epochs: 3, entropy_coeff: 0, gamma: 0.95, gae_lambda: 0.8}
    collector: {num_envs: 120, frames_per_batch: 2400, total_frames: 120000}
  mappo: navigation_ippo
  happo: navigation_mappo
  iddpg:
    algorithm: {gamma: 0.9, updates: 100, lr: 2e-3, tau: 0.02}
    collector: {num_envs: 60, frames_per_batch: 3000, total_frames: 60000}
    buffer: {n_step: 3}
  maddpg:
    defaults: [navigation_iddpg, _self_]
    transforms:
      - {type: normalize}
  isac:
    defaults: [navigation_iddpg, _self_]
    algorithm: {temperature: 0.01}
  masac:
    defaults: [navigation_isac, _self_]
    transforms:
      - {type: normalize}
  mat: navigation_ippo
  facmac:
    defaults: [navigation_maddpg, _self_]
    # With rewards as small as these, Adam's large epsilon would all but stop the critics.
    algorithm:
      normalize_rewards: true
      # The team's reward is a sum here. With QMIX's mixer, the return depends much on the seed.
      mixer: vdn
