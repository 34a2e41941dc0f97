# The study `overcooked` with a CNN, on the layout where its MLP falls short.
study:
  tasks:
    Coordination Ring: {env.args.layout: coord_ring}
  methods:
    IPPO: {experiment: jaxmarl_overcooked_ippo}
  seeds: [0, 1, 2]
env:
  requires: {jaxmarl: "0.2.0"}
specs:
  cooks:
    observation: {shape: [{height: 5}, {width: 5}, {channel: 26}]}
model: {channels: [32, 32]}
algorithm: {share_trunk: true}
