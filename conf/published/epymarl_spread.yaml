# Q-learning on `simple_spread`, with the settings of Papoudakis et al. 2021.
study:
  tasks:
    Spread: {}
  methods:
    QMIX: {experiment: epymarl_spread_qmix, collector.total_frames: 1000000}
    VDN: {experiment: epymarl_spread_vdn, collector.total_frames: 1000000}
    IQL: {experiment: epymarl_spread_iql, collector.total_frames: 2000000}
  seeds: [0, 1, 2]
env:
  requires: {mpe2: "1.2.0"}
