# MAPPO on `simple_spread`, with the settings of HARL (Zhong et al. 2024).
study:
  tasks:
    Spread: {}
  methods:
    MAPPO: {experiment: harl_spread_mappo}
  seeds: [0, 1, 2]
env:
  requires: {mpe2: "1.2.0"}
