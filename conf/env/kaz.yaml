# @package _global_
# Knights Archers Zombies. An agent sees a row for itself, then one for each agent, sword, arrow
# and zombie that there can be. The row of what is absent is all zeros.
agents: {archers: 2, knights: 0}

env:
  library: pettingzoo
  id: butterfly/knights_archers_zombies-v11
  args:
    num_archers: ${agents.archers}
    num_knights: ${agents.knights}
    max_zombies: 10
    max_arrows: 10
    obs_method: vector-masked
  shape_free_args: [spawn_delay, killable_knights, killable_archers, line_death, max_cycles, render_mode]
  groups: {archers: "archer_*", knights: "knight_*"}

dims:
  entity: 1 + ${agents.archers} + 2 * ${agents.knights} + ${env.args.max_zombies} + ${env.args.max_arrows}
  feature: {by: obs_method, sizes: {vector: 5, vector-masked: 11}}

specs:
  archers:
    observation: {kind: continuous, shape: [entity, feature], dtype: float64}
    action: {kind: categorical, n: 6}
  knights: ${specs.archers}
  # The state has no row for "itself", and no column for the distance to it.
  state: {kind: continuous, shape: [{entity: entity - 1}, {feature: feature - 1}], dtype: float64}

transforms:
  - {type: cast, dtype: float32}
