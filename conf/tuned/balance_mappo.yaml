# @package _global_
defaults:
  - balance_ippo
