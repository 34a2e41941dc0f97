# @package _global_
# Overcooked: two cooks earn 20 for each soup that they serve. Needs `pip install jaxmarl`.
agents: {cooks: 2}

env:
  library: jaxmarl
  id: overcooked
  args: {layout: cramped_room}
  shape_free_args: [max_steps, random_reset]
  # At first, training also pays for filling a pot and for fetching a plate or a soup.
  shaping: {shaped_reward: {until: 2500000}}

dims:
  row:
    by: layout
    sizes: {cramped_room: 4, asymm_advantages: 5, coord_ring: 5, forced_coord: 5, counter_circuit: 5}
  column:
    by: layout
    sizes: {cramped_room: 5, asymm_advantages: 9, coord_ring: 5, forced_coord: 5, counter_circuit: 8}

specs:
  cooks:
    # With the names `height` and `width`, `model=auto` would use a CNN in place of an MLP.
    observation: {kind: continuous, shape: [row, column, {channel: 26}]}
    action: {kind: categorical, n: 6}
