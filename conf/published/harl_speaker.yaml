# `simple_speaker_listener`, with the settings of HARL (Zhong et al. 2024).
study:
  tasks:
    Speaker and Listener: {}
  methods:
    MAPPO: {experiment: harl_speaker_mappo, collector.total_frames: 1500000}
    HAPPO: {experiment: harl_speaker_happo, collector.total_frames: 1500000}
    MADDPG: {experiment: harl_speaker_maddpg, collector.total_frames: 300000}
  seeds: [0, 1, 2]
env:
  requires: {mpe2: "1.2.0"}
