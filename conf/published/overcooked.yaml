# IPPO on Overcooked, with the settings of JaxMARL's convolutional baseline, but with an MLP.
study:
  tasks:
    Cramped Room: {env.args.layout: cramped_room}
    Asymmetric Advantages: {env.args.layout: asymm_advantages}
    Coordination Ring: {env.args.layout: coord_ring}
  methods:
    IPPO: {experiment: jaxmarl_overcooked_ippo}
  seeds: [0, 1, 2]
env:
  requires: {jaxmarl: "0.2.0"}
