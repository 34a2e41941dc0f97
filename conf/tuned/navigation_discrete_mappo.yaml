# @package _global_
defaults:
  - navigation_ippo
