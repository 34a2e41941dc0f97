# @package _global_
# VDN on `simple_spread`, with the settings of Papoudakis et al. 2021.
defaults:
  - epymarl_spread_qmix
  - override /algorithm: vdn
