# IPPO with an exploration bonus. The run logs it as `agents/intrinsic_reward`.
defaults:
  - override /env: simple_spread
algorithm:
  learner: rnd.RndPpo
  args: {scale: 1.0}
