# @package _global_
# IQL on `simple_spread`, with the settings of Papoudakis et al. 2021.
defaults:
  - epymarl_spread_qmix
  - override /algorithm: iql
algorithm: {exploring: 0.1}
collector: {total_frames: 2000000}
