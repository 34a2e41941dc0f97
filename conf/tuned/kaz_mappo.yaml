# @package _global_
defaults:
  - kaz_ippo
