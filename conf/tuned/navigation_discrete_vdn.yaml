# @package _global_
defaults:
  - navigation_iddpg
