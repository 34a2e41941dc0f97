algorithms:
  ippo: navigation_ippo
  mappo: navigation_ippo
  happo: navigation_discrete_mappo
  iql: navigation_iddpg
  vdn: navigation_iddpg
  qmix:
    defaults: [navigation_maddpg, _self_]
    algorithm: {normalize_rewards: true}
  qplex: navigation_discrete_qmix
  mat: navigation_ippo
  pqn:
    transforms:
      - {type: normalize}
    algorithm: {lr: 5e-3, lr_schedule: linear, epochs: 3, gamma: 0.9, td_lambda: 0.5, final_epsilon: 0.02}
    collector: {num_envs: 120, frames_per_batch: 1200, total_frames: 180000}
