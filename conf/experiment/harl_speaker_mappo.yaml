# @package _global_
# MAPPO on `simple_speaker_listener`, with the settings of HARL (Zhong et al. 2024).
defaults:
  - harl_spread_mappo
  - override /env: simple_speaker_listener
collector: {total_frames: 1500000}
# Returns vary widely with the start. Over 200 episodes, a score has a standard error of about 0.6.
eval: {every: 250000, episodes: 2000}
