# @package _global_
# MPE: slow adversaries chase fast agents around obstacles. Needs `pip install mpe2`.
agents: {adversaries: 3, agents: 1}

env:
  library: pettingzoo
  id: mpe/simple_tag-v4
  args:
    num_adversaries: ${agents.adversaries}
    num_good: ${agents.agents}
    num_obstacles: 2
  shape_free_args: [max_cycles, terminate_on_success, render_mode]
  groups: {adversaries: "adversary_*", agents: "agent_*"}

dims:
  # Everyone's position, and the velocity of itself and of each agent.
  agent_sees: 2 * ${agents.adversaries} + 4 * ${agents.agents} + 2 * ${env.args.num_obstacles}
  adversary_sees: agent_sees + 2
  all_see: ${agents.adversaries} * adversary_sees + ${agents.agents} * agent_sees

specs:
  adversaries:
    observation: {kind: continuous, shape: [{feature: adversary_sees}]}
    action: {kind: categorical, n: 5}
  agents:
    observation: {kind: continuous, shape: [{feature: agent_sees}]}
    action: {kind: categorical, n: 5}
  state: {kind: continuous, shape: [{feature: all_see}]}
