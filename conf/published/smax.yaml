# Recurrent IPPO on SMAX, with the settings of JaxMARL's baseline.
defaults:
  - override /tuned: null
study:
  tasks:
    2s3z: {env: smax, env.args.map_name: 2s3z}
  methods:
    IPPO: {algorithm: ippo, model: gru}
  seeds: [0, 1, 2]
env:
  requires: {jaxmarl: "0.2.0"}
algorithm:
  share_trunk: true
  lr: 4e-3
  anneal_lr: true
  epochs: 4
  gamma: 0.99
  gae_lambda: 0.95
  clip_epsilon: 0.05
  value_clip: 0.05
  entropy_coeff: 0.01
  critic_coeff: 0.25  # JaxMARL's 0.5, since it halves the squared error
  max_grad_norm: 0.25
model: {hidden: [128], units: 128, activation: relu}
collector: {num_envs: 128, frames_per_batch: 16384, total_frames: 4997120}
buffer: {batch_size: 4096}
eval: {every: 262144, episodes: 256, sample: true, score: eval/allies/win_rate}
checkpoint: {every: 262144}
