# @package _global_
# HAPPO on `simple_speaker_listener`, with the settings of HARL (Zhong et al. 2024).
defaults:
  - harl_speaker_mappo
  - override /algorithm: happo
