algorithms:
  iql:
    algorithm: {gamma: 0.9, updates: 50, lr: 2e-3, tau: 0.02, share_parameters: false}
    collector: {num_envs: 40, frames_per_batch: 1000, total_frames: 80000}
    eval: {episodes: 200}
  vdn: speaker_team_iql
  qmix: speaker_team_iql
