defaults:
  - _self_
  - env: kaz
  - algorithm: ippo
  - model: auto
  - buffer: team_rows
  - logger: wandb
  - optional tuned: ${env}_${algorithm}  # a section of tuned/ENV.yaml, or a file
  - experiment: null
  - optional _file_: given  # the FILE on the command line
  - override hydra/job_logging: none

seed: 0
device: auto
compile: auto

collector:
  num_envs: 16
  frames_per_batch: 2048
  total_frames: 122880
  workers: auto

hydra:
  # Microseconds keep apart runs that are started together.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
