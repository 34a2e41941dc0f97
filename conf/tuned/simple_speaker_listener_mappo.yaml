# @package _global_
defaults:
  - simple_speaker_listener_ippo
