# QMIX's learner and tuning, with another mixer.
defaults:
  - override /env: navigation_discrete
  - override /algorithm: qmix
algorithm:
  mixer: {target: mixer.AttentionMixer, args: {heads: 4}}
