# @package _global_
algorithm:
  lr: 3e-3
