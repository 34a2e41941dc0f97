algorithms:
  ippo:
    defaults: [lbf_ippo, _self_]
    collector: {num_envs: 64, total_frames: 1024000}
  mappo: lbf_2021_ippo
  happo: lbf_2021_mappo
