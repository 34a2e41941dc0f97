# @package _global_
defaults:
  - pursuit_ippo
