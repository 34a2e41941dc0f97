# @package _global_
defaults:
  - simple_tag_ippo
