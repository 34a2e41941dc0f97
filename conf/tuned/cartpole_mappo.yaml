# @package _global_
defaults:
  - cartpole_ippo
