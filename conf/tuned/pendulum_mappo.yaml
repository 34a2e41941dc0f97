# @package _global_
defaults:
  - pendulum_ippo
