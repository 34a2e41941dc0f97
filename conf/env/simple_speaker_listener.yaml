# @package _global_
# MPE: a speaker tells a listener which landmark to go to. Needs `pip install mpe2`.
agents: {speakers: 1, listeners: 1}

env:
  library: pettingzoo
  id: mpe/simple_speaker_listener-v4
  shape_free_args: [max_cycles, render_mode]
  groups: {speakers: "speaker_*", listeners: "listener_*"}

specs:
  speakers:
    observation: {kind: continuous, shape: [{feature: 3}]}
    action: {kind: categorical, n: 3}
  listeners:
    observation: {kind: continuous, shape: [{feature: 11}]}
    action: {kind: categorical, n: 5}
  state: {kind: continuous, shape: [{feature: 14}]}
