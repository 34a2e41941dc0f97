# `simple_speaker_listener`, with the settings of HARL (Zhong et al. 2024).
study:
  tasks:
    Speaker and Listener: {}
  methods:
    MAPPO: {experiment: harl_speaker_mappo}
    HAPPO: {experiment: harl_speaker_happo}
  seeds: [0, 1, 2]
env:
  requires: {mpe2: "1.2.0"}
