# @package _global_
defaults:
  - frozen_lake_ippo
