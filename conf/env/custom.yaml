# @package _global_
# Empty, for an experiment file to fill in.
agents: {}
env: {}
dims: {}
specs: {}
transforms: []
