# MAPPO with agents that remember, and exchange messages at every step.
defaults:
  - override /env: simple_spread
  - override /algorithm: mappo
model:
  type: module
  target: comm.RecurrentComm
  args: {width: 64}
  scope: team
  memory: 64
