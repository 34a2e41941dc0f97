# @package _global_
defaults:
  - kaz_pixels_ippo
