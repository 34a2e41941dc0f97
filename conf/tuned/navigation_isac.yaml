# @package _global_
defaults:
  - navigation_iddpg
  - _self_
algorithm: {temperature: 0.01}
