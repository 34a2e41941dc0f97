# @package _global_
defaults:
  - multiwalker_ippo
