# QMIX on Foraging with a sight of 2, with the settings of Papoudakis et al. 2021.
study:
  tasks:
    2s-8x8-2p-2f-coop: {}
  methods:
    QMIX: {experiment: epymarl_foraging_qmix}
  seeds: [0, 1, 2]
env:
  requires: {lbforaging: "2.0.0"}
