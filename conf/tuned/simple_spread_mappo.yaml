# @package _global_
defaults:
  - simple_spread_ippo
