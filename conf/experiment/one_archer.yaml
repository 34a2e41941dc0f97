# @package _global_
# One archer in the per-agent layout: the batch whose agent axis a stock replay buffer loses.
defaults:
  - override /env: kaz
  - override /buffer: agent_rows
agents: {archers: 1}
