# `simple_speaker_listener` with continuous actions, and the settings of HARL (Zhong et al. 2024).
study:
  tasks:
    Speaker and Listener: {}
  methods:
    MADDPG: {experiment: harl_speaker_maddpg}
  seeds: [0, 1, 2]
env:
  requires: {mpe2: "1.2.0"}
