# @package _global_
defaults:
  - connect_four_ippo
