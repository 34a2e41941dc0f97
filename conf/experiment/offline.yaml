# @package _global_
# Learns from 12 recorded episodes of a half-trained policy, and is scored in the real env.
defaults:
  - override /env: cartpole
  - override /algorithm: crr
dataset: {path: cartpole.json, updates: 1000}
